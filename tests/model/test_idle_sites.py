"""Idle sites count in no norm, and gates outside the light cone do not run."""

import json

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager, transpile
from qiskit.circuit import ParameterVector
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert._engines import goal

W = ParameterVector("w", 3)
LINE = GenericBackendV2(
    6, ["rz", "sx", "x", "cz"], coupling_map=[[q, q + 1] for q in range(5)], seed=1
)


def spectators(**options):
    """Qubit 0 is read. Qubit 1 meets it in a gate that commutes with that, and qubit 2 never."""
    circuit = QuantumCircuit(3)
    for qubit, weight in enumerate(W):
        circuit.ry(weight, qubit)
    circuit.cz(0, 1)
    options = {"theta": [1.3, 0, 0], "sigma": 0.1, "seed": 0} | options
    return SmoothedClassifier(circuit, interpret=lambda outcome: outcome & 1, **options)


def idle(clf):
    return clf.certify(None, num_samples=12).metadata["idle_sites"]


def test_the_norm_has_only_the_site_that_matters(tmp_path):
    clf = spectators(sigma=[0.1, 0.1, 0.0])
    result = clf.certify(None)
    margin = np.pi / 2 - 1.3
    assert margin - 0.03 < result.largest_error()[0] <= margin
    assert result.contains([0.2, 3, 3])
    assert not result.contains([margin + 0.01, 0, 0])
    assert result.gaussian_coverage([0.01, 5, 5]) > 0.99
    assert result.covers_over_rotation(0.1)
    assert not result.covers_over_rotation(margin / 1.3 + 0.01)
    assert clf.certify(None, tolerance=0.2).data.status == "certified"
    assert clf.certify(None, tolerance={"w[1]": 3}).data.status == "certified"

    files = [tmp_path / "result.json", tmp_path / "model.json"]
    result.save(files[0])
    clf.save(files[1])
    assert main(["verify", str(files[0]), "--model", str(files[1])]) == 0
    content = json.loads(files[0].read_text())
    content["metadata"]["idle_sites"] = ["w[0]"]
    files[0].write_text(json.dumps(content))
    with pytest.raises(ValueError, match="idle_sites"):
        Certificates.load(files[0])


def test_a_commuting_gate_brings_its_noise():
    kick = QuantumCircuit(2)
    kick.cx(1, 0)
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(QuantumError([(kick, 1)]), "cz")
    clf = spectators(sampler=NoisySimulator(noise), shots=None)
    assert clf.probabilities(None).argmax() != clf.probabilities(None, error=[0, 3, 0]).argmax()
    assert idle(clf) == ["w[2]"]
    assert not clf.certify(None, num_samples=200).contains([0, 3, 0])
    bare = clf.certify_bare(None)
    assert bare.covers_error({"w[2]": 3})
    assert not bare.covers_error({"w[1]": 3})


def test_what_is_idle_depends_on_the_engine():
    class Unknown(BaseSamplerV2):
        def run(self, pubs, *, shots=None):
            return StatevectorSampler().run(pubs, shots=shots)

    joint = NoiseModel()
    joint.add_readout_error(ReadoutError(np.eye(4)[[0, 2, 1, 3]]), [0, 2])
    truncated = AerSimulator(
        method="matrix_product_state", matrix_product_state_max_bond_dimension=1
    )
    assert idle(spectators(sampler=AerSimulator())) == ["w[1]", "w[2]"]
    keeps_cz = generate_preset_pass_manager(0, LINE, initial_layout=[4, 5, 0])
    assert idle(spectators(sampler=NoisySimulator(LINE), pass_manager=keeps_cz)) == ["w[2]"]
    for sampler in (Unknown(), AerSimulator(noise_model=joint), truncated):
        assert idle(spectators(sampler=sampler, shots=8)) == []


def test_a_site_that_the_device_cannot_move_is_not_idle():
    sigma = {"amplitude": 0, "coupling": 0, "phase": 0.05}
    keeps_cz = generate_preset_pass_manager(0, LINE)
    clf = spectators(
        noise_on="calibration", sampler=LINE, sigma=sigma, shots=8, pass_manager=keeps_cz
    )
    with pytest.warns(UserWarning, match="nothing is smoothed"):
        assert "amplitude:q0" not in idle(clf)


def test_a_journal_that_counted_all_sites_resumes(tmp_path, monkeypatch):
    options = {"tolerance": 0.1, "journal": tmp_path / "journal"}
    with monkeypatch.context() as patch:
        patch.setattr(goal, "idle_sites", lambda *_, **__: np.zeros(3, dtype=bool))
        first = spectators().certify(None, **options)
    assert first.metadata["target_radius"] == pytest.approx(np.sqrt(3))
    assert (spectators().certify(None, **options).data.counts == first.data.counts).all()
    assert spectators().certify(None, tolerance=0.1).metadata["target_radius"] == pytest.approx(1)


def ladder(width=4):
    circuit = QuantumCircuit(width)
    for qubit in range(4):
        circuit.ry(W[qubit % 3] + qubit, qubit)
    circuit.cx(0, 1)
    circuit.cx(2, 1)
    circuit.cx(2, 3)
    return circuit


def was_cut(clf, X):
    notes = clf.certify(X, num_samples=12).metadata["notes"]
    return any("was left out" in note for note in notes)


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*affect the readout")
@pytest.mark.parametrize("readout", ["outcomes", "observables"])
def test_a_new_classifier_runs_only_its_light_cone(readout, tmp_path):
    values, circuit = [0.3, -0.8, 0.5], ladder()
    options = {"interpret": lambda outcome: outcome >> 1 & 1}
    if readout == "observables":
        options = {"observables": SparsePauliOp("IIZI", -1)}
    options |= {"theta": values[1:], "noise_on": "calibration", "sampler": NoisySimulator(LINE)}
    clf, X = SmoothedClassifier(circuit, input_params=W[:1], seed=0, **options), [values[:1]]
    assert len(clf.layouts[0]) == 3
    assert not any("q3" in site for site in clf.sites)
    assert was_cut(clf, X)
    clf.save(tmp_path / "model.json")
    ideal = SmoothedClassifier.load(tmp_path / "model.json", sampler=None).with_options(shots=None)
    assert ideal.fingerprint == clf.fingerprint

    one = Statevector(circuit.assign_parameters(values)).probabilities([1])[1]
    expected = one if readout == "outcomes" else 2 * one - 1
    assert ideal.probabilities(X)[0, 1] == pytest.approx(expected, abs=1e-5)
    assert clf.probabilities(X)[0, 1] == pytest.approx(expected, abs=0.05)


def read_beside(other, **options):
    """Qubit 0 is turned nearly to 1 and read, while `other` adds gates on qubit 1."""
    circuit = QuantumCircuit(2)
    circuit.ry(W[0], 0)
    other(circuit)
    circuit.measure_all()
    options = {"sampler": NoisySimulator(LINE), "noise_on": "calibration", "seed": 0} | options
    return circuit, SmoothedClassifier(
        circuit, input_params=W[:1], interpret=lambda b: b & 1, **options
    )


def test_a_scheduled_qubit_waits_for_gates_outside_its_light_cone():
    passes = generate_preset_pass_manager(0, LINE, scheduling_method="asap", initial_layout=[0, 1])
    circuit, clf = read_beside(lambda c: c.delay(1_800_000, 1), pass_manager=passes, shots=None)
    aer = AerSimulator.from_backend(LINE, seed_simulator=0)
    counts = aer.run(passes.run(circuit).assign_parameters([3.0]), shots=2000).result().get_counts()
    one = sum(count for bits, count in counts.items() if bits.endswith("1")) / 2000
    assert one < 0.5
    assert clf.probabilities([[3.0]])[0, 1] == pytest.approx(one, abs=0.04)


def test_only_the_preset_compiler_cuts_and_only_what_nothing_waits_for():
    def stepwise(circuit):
        circuit.barrier()
        circuit.h(1)

    joint = NoiseModel(["rz", "sx", "x", "cz"])
    joint.add_readout_error(ReadoutError(np.eye(4)[[0, 1, 3, 2]]), [0, 1])
    phases = {"sigma": {"amplitude": 0.1}, "shots": 8}
    assert "amplitude:q1" not in read_beside(lambda c: c.h(1))[1].sites
    for other, options in [
        (stepwise, {}),
        (lambda c: (c.h(1), c.delay(160, 1)), {}),
        (lambda c: c.h(1), {"pass_manager": generate_preset_pass_manager(1, LINE)}),
        (lambda c: c.h(1), {"sampler": AerSimulator.from_backend(LINE, noise_model=joint)}),
    ]:
        assert "amplitude:q1" in read_beside(other, **phases, **options)[1].sites


@pytest.mark.parametrize("width", [3, 15])
def test_a_preparation_keeps_the_sites_of_gates_outside_the_light_cone(width):
    circuit, start = QuantumCircuit(width, 1), QuantumCircuit(width)
    circuit.h(0)
    circuit.cz(0, 1)
    circuit.ry(W[0], 0)
    circuit.h([1, 2])
    circuit.cz(1, 2)
    circuit.measure(0, 0)
    start.sx([1, 1, 2])
    if width == 3:
        start.cz(1, 2)
    links = [[q, q + 1] for q in range(width - 1)]
    device = GenericBackendV2(width, ["rz", "sx", "x", "cz"], coupling_map=links, seed=1)
    options = {"noise_on": "calibration", "sampler": NoisySimulator(device), "shots": None}
    clf = SmoothedClassifier(circuit, theta=[1.0], seed=0, **options)
    assert was_cut(clf, [start]) == (width == 15)
    for factor in (1.0, 0.5):
        flipped = np.sin(factor * np.pi / 2) ** 2
        one = (1 + np.sin(1) * (1 - 2 * flipped)) / 2
        found = clf.probabilities([start], error={"amplitude:q1": np.log(factor)})
        assert found[0, 1] == pytest.approx(one, abs=0.03)


def test_an_estimators_tolerance_leaves_idle_sites_out(tmp_path, monkeypatch):
    circuit = QuantumCircuit(3)
    for qubit, weight in enumerate(W):
        circuit.ry(weight, qubit)

    def run(observable="IIZ", **options):
        estimator = SmoothedEstimator(0.1, tolerance=0.1, num_samples=400, seed=0)
        return estimator.run([(circuit, observable, [1.0] * 3)], **options).result()[0]

    result = run()
    assert result.metadata["radius"] == pytest.approx(1)
    assert np.cos(1.17) < result.data.lower <= np.cos(1.1) < np.cos(0.9) <= result.data.upper
    assert run("IZZ").metadata["radius"] == pytest.approx(np.sqrt(2))
    with monkeypatch.context() as patch:
        patch.setattr(goal, "idle_sites", lambda *_, **__: np.zeros(3, dtype=bool))
        first = run(journal=tmp_path / "journal")
    again = run(journal=tmp_path / "journal")
    assert again.metadata["radius"] == pytest.approx(np.sqrt(3))
    assert again.data.lower == first.data.lower


def test_a_circuit_that_the_user_compiled_keeps_its_gates():
    compiled = transpile(ladder(), LINE, initial_layout=range(4), seed_transpiler=0)
    options = {"noise_on": "calibration", "sampler": NoisySimulator(LINE), "theta": [0.1] * 3}
    clf = SmoothedClassifier(compiled, interpret=lambda outcome: outcome >> 1 & 1, **options)
    assert len(clf.layouts[0]) == 4
    assert "amplitude:q3" in idle(clf)
    assert "amplitude:q2" not in idle(clf)


@pytest.mark.filterwarnings("ignore:.*the answer is fixed")
@pytest.mark.parametrize("noise_on", ["angles", "pulses", "calibration"])
@pytest.mark.parametrize("sampler", [None, NoisySimulator(LINE)])
def test_no_error_at_idle_sites_changes_a_score(noise_on, sampler):
    rng, found = np.random.default_rng(0), 0
    for trial in range(4):
        circuit, start = QuantumCircuit(4), QuantumCircuit(4)
        for qubit in rng.integers(3, size=6).tolist():
            circuit.rz(rng.normal(), qubit)
            circuit.sx(qubit + int(rng.integers(2)))
            circuit.cz(qubit, qubit + 1)
        start.sx(1)
        readout = {"observables": "IIYI"} if trial % 2 else {"interpret": lambda b: b >> 1 & 1}
        clf = SmoothedClassifier(circuit, noise_on=noise_on, sampler=sampler, shots=None, **readout)
        X = [start] if trial > 1 and noise_on != "calibration" else None
        names = clf.certify(X, num_samples=12).metadata["idle_sites"]
        base = rng.normal(0, 0.1, len(clf.sites))
        moved = base + np.isin(clf.sites, names) * rng.uniform(0.1, 0.3, len(base))
        expected = clf.probabilities(X, error=base)
        assert clf.probabilities(X, error=moved) == pytest.approx(expected, abs=1e-9)
        found += len(names)
    assert found
