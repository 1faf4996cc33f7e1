"""The kernel of live qubits: narrow circuits against Qiskit and Aer, wide ones in closed form."""

import copy
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import BitArray, StatevectorSampler
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector, random_statevector
from qiskit_aer.noise import NoiseModel
from scipy import stats

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedEstimator, SmoothedSampler
from qiskit_smoothcert._engines.device.packing import pack
from qiskit_smoothcert._engines.device.target import device_of
from qiskit_smoothcert._engines.samplers.aer import Calibration
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._engines.simulator.noisy import blocks
from qiskit_smoothcert._engines.simulator.noisy.channels import Channels
from tests.engines.simulator.noisy.oracle import outcome_law, random_batch
from tests.engines.simulator.noisy.test_engine import bit_flips
from tests.engines.simulator.noisy.test_scores import (
    assert_matches_aer,
    device,
    random_circuit,
    random_noise,
)
from tests.engines.simulator.statevector.oracle import batch_of, model_of, true_scores
from tests.wide import brickwork, mean_z, tree


def shape(rng, seed):
    """A random circuit this short falls into parts that no gate joins."""
    return [tree(7), brickwork(7, 3), random_circuit(rng, 7, 7)][seed % 3]


def local_terms(rng, width):
    terms = []
    for count in rng.integers(1, 4, 8):
        qubits = rng.choice(width, count, replace=False)
        terms.append(("".join(rng.choice([*"XYZ"], count)), qubits, rng.normal()))
    return SparsePauliOp.from_sparse_list(terms, width)


def ghz(width):
    """All bits are 1 with the chance sin(t / 2) ** 2, and otherwise all are 0."""
    circuit = QuantumCircuit(width)
    circuit.ry(Parameter("t"), 0)
    circuit.cx(range(width - 1), range(1, width))
    return circuit


def majority(width):
    return {"interpret": lambda b: int(2 * b.bit_count() > width), "num_classes": 2}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_scores_and_slopes_match_the_state_vector(seed, monkeypatch):
    monkeypatch.setattr(blocks, "_ALWAYS_ONE_PASS", 0 if seed >= 6 else 5)
    rng = np.random.default_rng(seed)
    readout = {"observables": [local_terms(rng, 7) for _ in range(3)]}
    if seed % 2:
        readout = {"interpret": lambda b: b % 5 if b % 7 else None}
    model = model_of(shape(rng, seed), **readout)
    engine = StatevectorEngine(model)
    batch = batch_of(
        model, (9,), seed=seed, states=[random_statevector(128, 1)] * (seed == 2) or None
    )
    contrast = rng.normal(size=(9, model.readout.num_classes))
    batch = replace(batch, cotangent=lambda _, rows: contrast[rows])
    found = engine.kernel.score(batch, lambda _: None)
    bound = engine.kernel.plan(has_states=seed == 2).exact.error
    assert np.abs(found.values - true_scores(model, batch)).max() < min(bound / 2, 1e-5)
    np.testing.assert_allclose(found.gradients, engine.score(batch).gradients, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_noisy_sums_and_shots_match_aers_density_matrix(seed):
    rng = np.random.default_rng(seed)
    circuit = [tree(4), brickwork(4, 3), random_circuit(rng, 4, 4)][seed]
    noise = random_noise(rng, circuit)
    simulator = NoisySimulator(noise)
    sums = SmoothedClassifier(circuit, observables=mean_z(range(4), 4), sampler=simulator)
    assert_matches_aer(sums, random_batch(sums, rng), noise)

    clf = SmoothedClassifier(circuit, sampler=simulator)
    engine, batch = clf._runner.engine, batch_of(clf._model, (5,), sigma=0, seed=seed)
    ((layout,), (table,)) = pack(engine.compiled, batch)
    bound = layout.bindable.circuit.assign_parameters(layout.bindable.values(table)[0])
    outcomes = engine.measure(batch, 4000)[..., 0]
    counts = np.bincount(outcomes.ravel(), minlength=16)
    assert stats.chisquare(counts, 20_000 * outcome_law(bound, noise)).pvalue > 1e-3
    assert len({row.tobytes() for row in outcomes}) == 5


def test_ideal_shots_land_in_their_clbits_with_the_state_vectors_law():
    gates, clbits = brickwork(4, 2), [70, 3, 9, 0]
    circuit = QuantumCircuit(4, 71).compose(gates)
    circuit.measure(range(4), clbits)
    circuit.measure(1, 20)
    model = model_of(circuit, interpret=lambda b: b % 1021)
    batch = batch_of(model, (1,), sigma=0, theta=np.linspace(0.5, 2, 12))
    found = BitArray(StatevectorEngine(model).measure(batch, 20_000)[0], 71)
    assert found.slice_bits([3]) == found.slice_bits([20])
    counts = np.bincount(found.slice_bits(clbits).array.ravel(), minlength=16)
    law = Statevector(gates.assign_parameters(batch.values[0])).probabilities()
    assert stats.chisquare(counts, 20_000 * law).pvalue > 1e-3


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("width", [3, 30])
def test_sums_from_shots_have_the_variance_of_correlated_bits(width, approximate):
    observable = mean_z(range(width), width) + SparsePauliOp("X" * width, 0.5)
    clf = SmoothedClassifier(ghz(width), observables=observable, shots=16)
    batch = replace(batch_of(clf._model, (3000,), sigma=0, theta=[1.0]), approximate=approximate)
    values = clf._runner.engine.score(batch).values[:, 1]
    deviation = np.sqrt((np.sin(1) ** 2 + np.cos(1) ** 2 / 4) / 16)
    assert values.mean() == pytest.approx(np.cos(1) + np.sin(1) / 2, abs=4 * deviation / 54)
    assert values.std() == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize("width", [2, 30])
def test_a_ruined_shot_adds_only_the_constant(width):
    observable = mean_z(range(width), width) + SparsePauliOp("I" * width, 0.25)
    clf = SmoothedClassifier(ghz(width), observables=observable, shots=1000)
    batch = batch_of(clf._model, (3,), sigma=0, theta=[0.0])
    scores = clf._runner.engine.score(replace(batch, ruined=np.array([[0], [300], [1000]])))
    np.testing.assert_allclose(scores.values[:, 1], [1.25, 0.95, 0.25])


@pytest.mark.parametrize("sampler", [None, NoisySimulator(bit_flips(0.02))])
def test_a_vote_on_forty_bits_has_the_chance_of_its_closed_form(sampler, tmp_path):
    options = {"theta": [1.0], "sigma": 0.3, "shots": 1, "sampler": sampler, "seed": 0}
    clf = SmoothedClassifier(ghz(40), **majority(40), **options)
    result = clf.certify(None, num_samples=4000, journal=tmp_path / "run")
    assert "Aer" not in result.metadata["engine"].title()
    chance = (1 - np.cos(1) * np.exp(-(0.3**2) / 2)) / 2
    assert stats.binomtest(result.data.counts[0, 1], 4000, chance).pvalue > 1e-3


def test_a_journal_that_was_handed_to_aer_keeps_its_votes(tmp_path):
    """Release b92bb08 took 20 of its 30 draws there."""
    x, circuit, noise = Parameter("x"), QuantumCircuit(12), NoiseModel(["ry", "cx"])
    circuit.ry(x + Parameter("t"), circuit.qubits)
    noise.add_all_qubit_readout_error([[0.9, 0.1], [0.1, 0.9]])
    options = {"theta": [1.5], "sigma": 0.3, "shots": 1, "draws_per_job": 10, "seed": 0}
    clf = SmoothedClassifier(
        circuit,
        input_params=[x],
        observables=mean_z(range(12), 12),
        sampler=NoisySimulator(noise),
        **options,
    )
    journal = shutil.copy(Path(__file__).with_name("journal-v2-on-aer.jsonl"), tmp_path)
    engine, rows = clf._runner.engine, []
    score = engine.score
    engine.score = lambda batch, advance: rows.extend(batch.repeats) or score(batch, advance)
    counts = clf.certify([[0.0]], num_samples=30, journal=journal).data.counts[0]
    assert (sum(rows), counts.sum()) == (10, 30)
    assert (counts >= [9, 11]).all()


def test_a_wide_tree_is_exact_and_rounding_settles_no_vote():
    """Without rotations of its own, the root has the parity of all the leaves."""
    x, circuit = ParameterVector("x", 128), QuantumCircuit(128, 1)
    for qubit, feature in enumerate(x):
        circuit.ry(feature, qubit)
    circuit.compose(tree(128), inplace=True)
    circuit.measure(0, 0)
    clf = SmoothedClassifier(circuit, input_params=x, theta=[0] * 254, sigma=1e-10, seed=0)
    X = np.random.default_rng(0).normal(0, 0.1, (2, 128))
    X[:, 77] = np.pi / 2 + np.array([-1e-8, 1e-8])
    leads = clf.probabilities(X) @ [1, -1]
    np.testing.assert_allclose(leads, np.cos(X).prod(axis=1), rtol=1e-5)
    assert clf.certify(X, num_samples=30).data.counts.tolist() == [[30, 0], [0, 30]]


def test_work_is_linear_in_the_width():
    def work(build, width, qubits):
        model = model_of(build(width), observables=mean_z(qubits(width), width))
        return StatevectorEngine(model).kernel.seconds()

    for case in [(tree, lambda _: [0]), (lambda width: brickwork(width, 3), range)]:
        assert work(case[0], 160, case[1]) < 12 * work(case[0], 16, case[1])


def test_local_terms_on_a_grid_take_their_own_light_cones():
    """Any cut through this cluster state is too wide. X on a qubit gives its neighbours' Z."""
    side, weight = 12, Parameter("t")
    grid, circuit = np.arange(side**2).reshape(side, side), QuantumCircuit(side**2)
    circuit.ry(weight, circuit.qubits)
    for lines in (grid, grid.T):
        for start in range(2):
            circuit.cz(
                lines[:, start:-1:2].ravel().tolist(), lines[:, start + 1 :: 2].ravel().tolist()
            )
    qubits = grid[1:-1:3, 1:-1:3].ravel()
    terms = SparsePauliOp.from_sparse_list([("X", [q], 1) for q in qubits], side**2)
    clf = SmoothedClassifier(circuit, observables=terms, theta=[0.4])
    assert clf.probabilities(None)[0, 1] == pytest.approx(
        len(qubits) * np.sin(0.4) * np.cos(0.4) ** 4
    )


@pytest.mark.parametrize(
    ("options", "flip", "tolerance"),
    [
        ({}, 0, 1e-6),
        ({"shots": 500}, 0, 0.03),
        ({"sampler": NoisySimulator(bit_flips(0.01)), "shots": None}, 0.01, 1e-6),
    ],
)
def test_a_projector_on_forty_qubits(options, flip, tolerance):
    circuit = ghz(40)
    circuit.x(3)
    circuit.h(39)
    circuit.h(38)
    circuit.s(38)
    labels = ["+r" + "0" * 34 + "1000", "-l" + "1" * 34 + "0111"]
    observables = [SparseObservable.from_label(label) for label in labels]
    estimator = SmoothedEstimator(1e-8, num_samples=50, seed=0, **options)
    found = estimator.run([(circuit, observables, [1.0])]).result()[0].data.evs
    expected = np.array([np.cos(0.5), np.sin(0.5)]) ** 2 * (1 - flip) ** 40
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_a_projector_is_the_same_on_every_engine_and_in_a_file(tmp_path):
    circuit, theta = brickwork(10, 2), np.linspace(0.1, 0.5, 30)
    observable = SparseObservable.from_list([("X+" + "0" * 8, 2), ("I" * 10, -0.1)])
    expanded = SparsePauliOp.from_sparse_observable(observable)
    expected = Statevector(circuit.assign_parameters(theta)).expectation_value(expanded).real
    clf = SmoothedClassifier(circuit, observables=observable, theta=theta, seed=0)
    clf.save(tmp_path / "clf.json")
    for same in (SmoothedClassifier.load(tmp_path / "clf.json"), clf):
        assert same.probabilities(None)[0, 1] == pytest.approx(expected, abs=1e-9)
    sampled = clf.with_options(sampler=StatevectorSampler(), shots=4000)
    assert sampled.probabilities(None)[0, 1] == pytest.approx(expected, abs=0.06)
    assert SmoothedClassifier.load(tmp_path / "clf.json").fingerprint == clf.fingerprint


def with_nine_projectors(expand, **options):
    circuit = QuantumCircuit(9)
    circuit.ry(Parameter("w"), circuit.qubits)
    observables = [SparseObservable.from_label("1" * 9), SparsePauliOp("X" * 9, 0.002)]
    if expand:
        observables[0] = SparsePauliOp.from_sparse_observable(observables[0])
    return SmoothedClassifier(circuit, observables=observables, theta=[1.57], seed=0, **options)


def test_a_projector_is_not_certified_by_the_shots_of_its_pauli_strings():
    whole, strings = (with_nine_projectors(expand, shots=2) for expand in (False, True))
    result = whole.certify(None, num_samples=20)
    assert result.applies_to(whole)
    assert not result.applies_to(strings)


def test_an_old_journal_of_a_projector_goes_on_with_its_pauli_strings(tmp_path):
    """Release b92bb08 took 20 of its 30 draws, of the SparseObservable."""
    stored = Path(__file__).with_name("journal-v2-of-a-projector.jsonl")
    options = {"num_samples": 30, "journal": Path(shutil.copy(stored, tmp_path))}
    with pytest.raises(ValueError, match=r"pass SparsePauliOp\.from_sparse_observable"):
        with_nine_projectors(expand=False, draws_per_job=10).certify(None, **options)
    assert options["journal"].read_bytes() == stored.read_bytes()
    clf = with_nine_projectors(expand=True, draws_per_job=10)
    engine, rows = clf._runner.engine, []
    score = engine.score
    engine.score = lambda batch, advance: rows.extend(batch.repeats) or score(batch, advance)
    assert (clf.certify(None, **options).data.counts.sum(), sum(rows)) == (30, 10)


@pytest.mark.parametrize("sampler", [None, NoisySimulator(NoiseModel(["ry", "u", "cx"]))])
def test_a_wide_input_may_set_labels_integers_and_a_few_amplitudes(sampler):
    """Amplitudes of 70 qubits cannot even be asked for, so a fault takes no memory."""
    circuit, pair = QuantumCircuit(70), random_statevector(4, 3)
    circuit.ry(Parameter("w"), circuit.qubits)
    terms = [("Z", [q], (q + 1) / 70) for q in range(70)] + [("XY", [5, 2], 1)]
    observable = SparsePauliOp.from_sparse_list(terms, 70)
    options = {"theta": [0], "sampler": sampler, "shots": None}
    clf = SmoothedClassifier(circuit, observables=observable, **options)
    states = [QuantumCircuit(70) for _ in range(6)]
    states[0].initialize("1" + "0" * 63 + "+00l00")
    # Under a noise model, a wide circuit takes no initialize on several qubits.
    on_several = QuantumCircuit.prepare_state if sampler else QuantumCircuit.initialize
    on_several(states[1], 6)
    on_several(states[2], pair, [5, 2])
    states[3].prepare_state(pair, [5, 2])
    states[4].x(0)
    states[4].prepare_state("1", [0])
    states[5].x([0, 1, 2])
    states[5].mcx([0, 1, 2], 3)
    own = SparsePauliOp(["IZ", "ZI", "YX"], [6 / 70, 3 / 70, 1])
    of_pair = pair.expectation_value(own).real - 9 / 70
    changes = [-3 - 9 / 70, -10 / 70, of_pair, of_pair, 0, -20 / 70]
    np.testing.assert_allclose(clf.probabilities(states)[:, 1] - 35.5, changes, atol=1e-6)


def test_amplitudes_on_too_many_qubits_are_refused_with_their_number():
    clf = SmoothedClassifier(ghz(30), observables=mean_z(range(30), 30), theta=[0])
    state = QuantumCircuit(30)
    state.initialize(random_statevector(2**11, 0), range(11))
    with pytest.raises(ValueError, match=r"amplitudes on 11 qubits.*limit is 10.*AerSimulator"):
        clf.probabilities([state])


@pytest.mark.parametrize("sampler", [None, NoisySimulator(NoiseModel(["ry", "cx"]))])
def test_a_wide_input_state_runs_as_its_gates(sampler):
    circuit = QuantumCircuit(30)
    circuit.ry(Parameter("w"), circuit.qubits)
    clf = SmoothedClassifier(
        circuit, observables=mean_z(range(30), 30), theta=[0.3], sampler=sampler
    )
    states = [ghz(30).assign_parameters([angle]) for angle in (0.5, 2.0)]
    np.testing.assert_allclose(clf.probabilities(states)[:, 1], np.cos(0.3) * np.cos([0.5, 2.0]))


def test_bare_bounds_and_searches_find_the_tie_of_a_wide_circuit():
    clf = SmoothedClassifier(ghz(30), observables=mean_z(range(30), 30), theta=[1.2], shots=8)
    tie = np.pi / 2 - 1.2
    assert 0.9 * tie < clf.certify_bare(None).largest_error()[0] <= tie
    assert tie <= clf.find_error(None).size[0] < 1.1 * tie


def chain_on_fez(width):
    x, circuit = Parameter("x"), QuantumCircuit(width)
    circuit.ry(x + Parameter("w"), circuit.qubits)
    circuit.cz(range(width - 1), range(1, width))
    observable, simulator = mean_z(range(width), width), device("cz")[1]
    return SmoothedClassifier(
        circuit, input_params=[x], observables=observable, sampler=simulator, shots=16, seed=0
    )


def test_a_wide_chain_with_shots_is_trained_and_advised(monkeypatch):
    monkeypatch.setattr("qiskit_smoothcert._methods.advice._PILOT_DRAWS", 100)
    monkeypatch.setattr("qiskit_smoothcert._methods.advice._SHARES_OF_THE_BUDGET", [1])
    clf, X, y = chain_on_fez(24), [[-1.0], [1.0]], [0, 1]
    clf.fit(X, y, iterations=40)
    assert clf.predict(X).tolist() == y
    advice = clf.advise(X[:1], tolerance=0.05, budget=5)
    assert advice.certified_share > 0.9
    advised = clf.with_options(**advice.options)
    result = advised.certify(X[:1], tolerance=0.05, num_samples=advice.num_samples, budget=5)
    assert result.data.status.tolist() == ["certified"]


def test_what_is_too_wide_is_refused_with_its_live_qubits():
    circuit, options = real_amplitudes(40, "full", reps=1), {"observables": "X" * 40}
    noisy = SmoothedClassifier(
        circuit, theta=[1] * 80, sampler=NoisySimulator(bit_flips()), **options
    )
    search = partial(noisy.find_error, smoothed=True)
    bare = (noisy.probabilities, noisy.certify_bare, noisy.find_error)
    for call in (*bare, noisy.certify, noisy.predict, search):
        with pytest.raises(ValueError, match=r"needs 40 live qubits.*fewer layers"):
            call(None)
    with pytest.raises(ValueError, match=r"needs 40 live qubits.*fewer layers"):
        noisy.with_options(sampler=None)


def test_gradients_without_exact_scores_are_refused_with_the_limit():
    clf = SmoothedClassifier(ghz(30), **majority(30))
    with pytest.raises(ValueError, match=r'30 bits and the limit is 20; pass optimizer="snes"$'):
        clf.fit([QuantumCircuit(30)] * 2, [0, 1], optimizer="gradient")


@pytest.mark.parametrize("kind", ["cz", "ecr", "cx", "fractional"])
def test_a_calibrations_errors_are_aers(kind):
    target = device_of(device(kind)[0]).part({0, 1})
    if kind == "cx":  # More than any channel can have, and less than relaxation alone gives.
        target = copy.deepcopy(target)
        target["cx"][0, 1].error, target["sx"][0,].error = 1.0, 1e-9
    ours, theirs = Channels(target), Channels(NoiseModel.from_backend(Calibration("part", target)))
    for name in target.operation_names:
        for qubits in target[name]:
            same = np.eye(4 ** len(qubits))
            found = (each.error(name, qubits) for each in (ours, theirs))
            np.testing.assert_allclose(*(same if m is None else m for m in found), atol=1e-12)
    np.testing.assert_allclose(ours.measured_sign(1), theirs.measured_sign(1), atol=1e-12)


@pytest.mark.parametrize("simulator", [None, NoisySimulator(bit_flips(0.0))])
def test_a_smoothed_sampler_takes_forty_bits(simulator):
    circuit = ghz(40).measure_all(inplace=False)
    sampler = SmoothedSampler(simulator, 0.3, seed=0)
    counts = sampler.run([(circuit, [1.0])], shots=3000).result()[0].data.meas.get_counts()
    assert counts.keys() == {"0" * 40, "1" * 40}
    chance = (1 - np.cos(1) * np.exp(-(0.3**2) / 2)) / 2
    assert stats.binomtest(counts["1" * 40], 3000, chance).pvalue > 1e-3


def test_a_fault_rate_spoils_the_votes_of_wide_observables():
    """All shots agree, so a vote stands if fewer than half of them are ruined."""
    options = {"theta": [0.0], "sigma": 1e-6, "shots": 3, "seed": 0}
    clf = SmoothedClassifier(ghz(30), observables=mean_z(range(30), 30), **options)
    counts = clf.certify(None, fault_rate=0.2, num_samples=3000).data.counts[0]
    assert stats.binomtest(counts[1], 3000, stats.binom.cdf(1, 3, 0.2)).pvalue > 1e-3


def test_observables_are_advised_for_a_devices_faults(monkeypatch):
    monkeypatch.setattr("qiskit_smoothcert._methods.advice._PILOT_DRAWS", 100)
    clf, goal = (
        chain_on_fez(4).with_options(theta=[0.0]),
        {"tolerance": 0.05, "fault_rate": "device"},
    )
    advice = clf.advise([[0.2]], budget=5, **goal)
    result = clf.with_options(**advice.options).certify([[0.2]], **goal)
    assert advice.certified_share > 0.9
    assert result.data.status.tolist() == ["certified"]
