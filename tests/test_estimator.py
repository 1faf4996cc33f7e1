"""`SmoothedEstimator` against closed forms and Qiskit's own estimator."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import (
    RYGate,
    RZGate,
    XGate,
    efficient_su2,
    excitation_preserving,
    real_amplitudes,
)
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy.optimize import minimize
from scipy.stats import norm

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from tests.devices import fractional

ANSATZ = efficient_su2(3, reps=1)
THETA = np.random.default_rng(0).uniform(-3, 3, (4, ANSATZ.num_parameters))
OBSERVABLES = [
    SparsePauliOp(["ZZI", "IXY", "III"], [1.0, -0.5, 7.0]),
    SparsePauliOp("IIZ"),
    SparsePauliOp(["XII", "IZI"], [2.0, 0.25]),
]
WIDE = efficient_su2(6)
WIDE_THETA = np.random.default_rng(0).uniform(-3, 3, (2, WIDE.num_parameters))
ISING = SparsePauliOp.from_sparse_list(
    [("ZZ", [q, q + 1], 1.0) for q in range(5)] + [("X", [q], 0.5) for q in range(6)], 6
)
FIELDS = ("evs", "stds", "lower", "upper")


def cosine():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    return circuit


def data(estimator, *pub, **options):
    return estimator.run([pub], **options).result()[0].data


def exact(*pub):
    return data(StatevectorEstimator(), *pub).evs


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in FIELDS)


@pytest.mark.parametrize("sigma", [0.2, 1e-7])
def test_the_band_of_a_cosine_holds_and_is_tight(sigma):
    """Where cos is monotone, the smoothed value under an error is the cosine at that angle."""
    t = np.array([1.0, 1.5, 2.0])
    estimator = SmoothedEstimator(sigma, radius=1.5, num_samples=100_000, seed=0)
    found = data(estimator, cosine(), "Z", t[:, None])
    lowest, highest = np.cos(t + 1.5 * sigma), np.cos(t - 1.5 * sigma)
    assert (found.lower <= lowest).all()
    assert (found.upper >= highest).all()
    assert (found.upper - found.lower <= 1.03 * (highest - lowest)).all()
    assert (np.abs(found.evs - np.cos(t)) <= 4 * found.stds).all()
    assert found.stds == pytest.approx(sigma * np.sin(t) * np.sqrt(np.pi / 2e5), rel=0.15)


def test_repeated_rows_are_independent_and_miss_as_often_as_the_exact_sum_says():
    estimator = SmoothedEstimator(0.1, num_samples=60, alpha=0.3, seed=0)
    found = data(estimator, cosine(), "Z", np.full((1500, 1), 1.5))
    # The 7th draw lies inside the quantile with probability P(Bin(60, Phi(-1)) < 7) = 0.141.
    assert (found.lower > np.cos(1.6)).mean() == pytest.approx(0.141, abs=0.03)
    assert (found.upper < np.cos(1.4)).mean() == pytest.approx(0.141, abs=0.03)


def test_the_band_holds_the_bare_value_on_its_share_of_devices():
    estimator = SmoothedEstimator(0.2, radius=1.96, num_samples=20_000, seed=0)
    found = data(estimator, cosine(), "Z", [0.0])
    bare = np.cos(0.2 * norm.ppf((np.arange(100_000) + 0.5) / 100_000))
    assert 0.95 <= np.mean((found.lower <= bare) & (bare <= found.upper)) <= 0.98
    assert found.upper <= 1


def widening(sigma, *pub, **options):
    """How far each end lies outside that of the band in double precision, and that band's width."""
    estimator = SmoothedEstimator(sigma, seed=0)
    found, tight = data(estimator, *pub, **options), data(estimator, *pub, precision=0)
    ends = np.array([tight.lower - found.lower, found.upper - tight.upper])
    return ends, tight.upper - tight.lower


@pytest.mark.filterwarnings("error")
def test_single_precision_only_widens_a_band():
    ends, width = widening(0.02, WIDE, ISING, WIDE_THETA, precision=1)
    assert ((ends > 1e-6) & (ends < 0.01 * width)).all()


@pytest.mark.filterwarnings("error")
def test_rounding_hardly_widens_the_band_at_a_minimum():
    """There the values spread by sigma squared, and their rounding error shrinks as well."""
    lattice = SparsePauliOp.from_sparse_list([("ZZ", [q, q + 1], -1) for q in range(5)], 6)
    ends, width = widening(0.02, WIDE, lattice, np.zeros(WIDE.num_parameters), precision=1)
    assert ((ends > 0) & (ends < 0.01 * width)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", [1e-2, 1e-3, 1e-4, 1e-9])
def test_precision_limits_the_rounding_on_the_built_in_simulator(precision):
    ends, _ = widening(1e-6, WIDE, ISING, WIDE_THETA, precision=precision)
    assert (ends <= precision).all()
    assert ends.any() == (precision > 5e-4)


@pytest.mark.parametrize("shots", ["auto", None])
@pytest.mark.filterwarnings("error")
def test_rounding_loosens_a_band_only_if_a_precision_allows_it(shots):
    estimator, pub = SmoothedEstimator(1e-6, shots=shots, seed=0), (WIDE, ISING, WIDE_THETA)
    tight, loose = estimator.run([pub, (*pub, 0.01)]).result()
    assert (loose.data.lower < tight.data.lower).all()
    assert (tight.data.upper > exact(*pub)).all()
    assert (tight.data.lower < exact(*pub)).all()
    assert (tight.data.upper - tight.data.lower < 1e-5).all()


@pytest.mark.filterwarnings("error")
def test_a_conserved_value_has_a_band_of_rounding_alone():
    circuit = excitation_preserving(6, reps=2)
    theta = np.random.default_rng(0).uniform(-3, 3, circuit.num_parameters)
    circuit.compose(XGate(), [0], front=True, inplace=True)
    found = data(SmoothedEstimator(0.1, seed=0), circuit, "ZZZZZZ", theta)
    assert found.lower == -1
    assert -1 < found.upper < -1 + 1e-9


def long_prefix():
    circuit, angle = QuantumCircuit(2), Parameter("a")
    for _ in range(2**14):
        circuit.ry(angle, 0)
    return circuit, "IZ", lambda a: np.cos(2**14 * a), np.linspace(1, 3, 400)


def wide_state():
    circuit = QuantumCircuit(20)
    circuit.ry(Parameter("a"), 0)
    circuit.h(range(1, 20))
    return circuit, "X" * 20, np.sin, [0.7, 1.4, 2.1]


@pytest.mark.filterwarnings("ignore:.*no weight can affect")
@pytest.mark.parametrize("case", [long_prefix, wide_state])
def test_a_band_allows_for_the_rounding_of_double_precision(case):
    """The noise does not move these values, so the allowance is all of the band."""
    circuit, observable, value, angles = case()
    circuit.rx(Parameter("t"), 1)
    estimator = SmoothedEstimator(0.1, radius=0, parameters=["t"], num_samples=8, alpha=0.1, seed=0)
    found = data(estimator, circuit, observable, np.outer(angles, [1, 0]), precision=0)
    truth = value(np.array(angles))
    assert ((found.lower <= truth) & (truth <= found.upper)).all()
    assert (found.upper - found.lower < 1e-9).all()


def test_a_confidence_is_not_taken_for_alpha():
    with pytest.raises(ValueError, match=r"^alpha is the probability of an error"):
        SmoothedEstimator(0.1, tolerance=0.01, alpha=0.99)


def test_a_precision_that_is_no_number_is_refused():
    with pytest.raises(ValueError, match="precision must be a number"):
        SmoothedEstimator(0.1).run([(cosine(), "Z", [1.0])], precision=np.nan)


def test_a_journal_in_single_precision_does_not_pass_for_double(tmp_path):
    estimator, pub = SmoothedEstimator(0.1, seed=0), (WIDE, ISING, WIDE_THETA[0])
    first = data(estimator, *pub, journal=tmp_path / "j", precision=np.inf)
    assert same(first, data(estimator, *pub, journal=tmp_path / "j"))
    with pytest.raises(ValueError, match=r"differs in .*precision"):
        data(estimator, *pub, journal=tmp_path / "j", precision=0)


@pytest.mark.parametrize(
    ("observables", "theta"),
    [
        (OBSERVABLES[0], THETA[0]),
        (OBSERVABLES, THETA[0]),
        (OBSERVABLES, THETA[:3]),
        ([[o] for o in OBSERVABLES], THETA),
        ([OBSERVABLES[:2], OBSERVABLES[:0:-1]], THETA.reshape(2, 2, 1, -1)[:, :1]),
        (["IIZ", "IIZ"], dict(zip(ANSATZ.parameters[::-1], THETA[0], strict=True))),
        (OBSERVABLES[1], THETA[:0]),
    ],
)
@pytest.mark.filterwarnings("ignore:the allowance for rounding")
def test_pubs_broadcast_as_in_qiskit(observables, theta):
    estimator = SmoothedEstimator(1e-6, num_samples=50, seed=0)
    found, truth = (
        data(estimator, ANSATZ, observables, theta),
        exact(ANSATZ, observables, theta) if np.size(theta) else np.empty(0),
    )
    assert isinstance(estimator, BaseEstimatorV2)
    assert found.shape == found.stds.shape == truth.shape
    assert found.evs == pytest.approx(truth, abs=1e-5)
    assert ((found.lower <= truth) & (truth <= found.upper)).all()


def test_projectors_and_constants_are_observables():
    estimator, projector = SmoothedEstimator(1e-6, seed=0), SparseObservable("1")
    found = data(estimator, cosine(), [projector, {"I": 2.0}], [1.0])
    assert found.evs == pytest.approx([np.sin(0.5) ** 2, 2], abs=1e-6)
    with pytest.warns(UserWarning, match="no weight can affect"):
        assert data(estimator, cosine(), {"I": 2.0}, [1.0]).upper == 2


def test_a_value_depends_on_its_own_pub_alone():
    estimator = SmoothedEstimator(0.1, num_samples=200, seed=0)
    pubs = [
        (ANSATZ, OBSERVABLES[0], THETA[1]),
        (cosine(), "X", [0.3]),
        (ANSATZ.copy(), OBSERVABLES[0], THETA[0]),
    ]
    together = estimator.run(pubs).result()
    for pub, result in zip(pubs, together, strict=True):
        assert same(result.data, data(pickle.loads(pickle.dumps(estimator)), *pub))
    assert not same(together[1].data, data(SmoothedEstimator(0.1, num_samples=200), *pubs[1]))
    assert len(estimator.run([]).result()) == 0


def test_other_observables_get_other_draws():
    estimator = SmoothedEstimator(0.1, seed=0)
    plus, minus = (data(estimator, cosine(), {"Z": sign}, [1.0]) for sign in (1, -1))
    assert 1e-5 < abs(plus.lower + minus.upper) < 0.02


def replaced(index, **fields):
    return lambda c: c.data.__setitem__(index, c.data[index].replace(**fields))


EDITS = {
    "gate": replaced(1, operation=RZGate(0.5)),
    "qubit": lambda c: replaced(1, qubits=[c.qubits[1]])(c),
    "angle": replaced(1, operation=RYGate(0.5 + 1e-9)),
    "angle of the gate object": lambda c: c.data[1].operation.params.__setitem__(0, 0.6),
    "factor": lambda c: replaced(0, operation=RYGate((2 + 1e-9) * c.parameters[0]))(c),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_in_place_passes_for_the_circuit_that_was_read_before(edit):
    circuit = QuantumCircuit(2)
    circuit.ry(2 * Parameter("t"), 0)
    circuit.append(RYGate(0.5), [0])
    estimator, pub = SmoothedEstimator(0.1, num_samples=50, seed=0), (circuit, "ZZ", [0.3])
    before = data(estimator, *pub)
    EDITS[edit](circuit)
    assert same(data(estimator, *pub), data(SmoothedEstimator(0.1, num_samples=50, seed=0), *pub))
    assert not same(data(estimator, *pub), before)


@pytest.mark.parametrize("measured", [False, True])
def test_a_gate_that_is_edited_later_does_not_change_a_circuit_that_is_kept(measured):
    def ending_in(gate):
        circuit = cosine()
        circuit.append(gate, [0])
        if measured:
            circuit.measure_all()
        return circuit

    estimator, circuit = SmoothedEstimator(1e-4, seed=0), ending_in(RYGate(0.5))
    data(estimator, circuit, "Z", [0.3])
    circuit.data[1].operation.params[0] = 1.5
    found = data(estimator, ending_in(RYGate(0.5)), "X", [0.3])
    assert found.evs == pytest.approx(np.sin(0.8), abs=1e-4)


def test_a_circuit_that_is_changed_between_calls_is_read_again():
    estimator, circuit = SmoothedEstimator(1e-4, seed=0), cosine()
    before = estimator.run([(circuit, "Z", [1.0])])
    circuit.x(0)
    assert data(estimator, circuit, "Z", [1.0]).evs == pytest.approx(-np.cos(1), abs=1e-4)
    assert before.result()[0].data.evs == pytest.approx(np.cos(1), abs=1e-4)


def test_circuits_whose_angles_agree_only_at_some_points_are_told_apart():
    product, pubs = Parameter("a") * Parameter("b"), []
    for angle in (product, abs(product)):
        circuit = QuantumCircuit(1)
        circuit.ry(angle, 0)
        pubs.append((circuit, "X", [1.0, -1.0]))
    found = [pub.data.evs for pub in SmoothedEstimator(1e-4, seed=0).run(pubs).result()]
    assert found == pytest.approx([-np.sin(1), np.sin(1)], abs=1e-4)


def sum_of_angles():
    x, w = Parameter("x"), ParameterVector("w", 2)
    circuit = QuantumCircuit(1)
    for angle in (x, 2 * w[0], w[1]):
        circuit.ry(angle, 0)
    return circuit, w


@pytest.mark.parametrize(
    ("sigma", "options", "shift"),
    [
        (0.05, {}, 0.05 * 6**0.5),
        (0.05, {"parameters": "w"}, 0.05 * 5**0.5),
        ([0.03, 0.04], {"parameters": ["x", "w[0]"]}, np.hypot(0.03, 0.08)),
        ({"w": 0.04, "w[1]": 0.0, Parameter("x"): 0.03}, {}, np.hypot(0.03, 0.08)),
        (0.05, {"noise_on": "angles"}, 0.05 * 3**0.5),
        (0.05, {"noise_on": "angles", "tolerance": 0.02}, 0.06),
        (0.05, {"tolerance": {"x": 0.1}}, 0.1 * 6**0.5),
    ],
)
def test_the_noise_lies_on_the_chosen_sites(sigma, options, shift):
    estimator = SmoothedEstimator(sigma, num_samples=40_000, seed=0, **options)
    found = data(estimator, sum_of_angles()[0], "Z", [0.25, 0.5, 0.5])
    reach = np.abs(np.arccos([found.lower, found.upper]) - 1.5)
    assert ((shift <= reach) & (reach <= 1.08 * shift)).all()


def test_a_tolerance_on_an_amplitude_covers_both_directions():
    circuit = QuantumCircuit(1)
    circuit.sx(0)
    options = {"noise_on": "calibration", "num_samples": 40_000, "seed": 0}
    estimator = SmoothedEstimator(0.08, tolerance={"amplitude": 0.1}, **options)
    result = estimator.run([(circuit, "Z")]).result()[0]
    assert result.data.lower <= np.cos(1.1 * np.pi / 2)
    assert 0 <= result.data.upper - np.cos(0.9 * np.pi / 2) <= 0.01
    assert result.metadata["radius"] == pytest.approx(-np.log(0.9) / 0.08)
    assert result.metadata["sites"] == ["amplitude:q0"]


@pytest.mark.parametrize("noise_on", ["parameters", "pulses", "calibration"])
@pytest.mark.filterwarnings("ignore:the allowance for rounding")
def test_observables_follow_their_qubits_through_a_layout(noise_on):
    backend = fractional([(0, 1), (1, 2), (2, 3)])
    compiler = generate_preset_pass_manager(
        1,
        basis_gates=["rz", "sx", "x", "cz"],
        coupling_map=backend.coupling_map,
        initial_layout=[3, 0, 2],
        seed_transpiler=0,
    )
    truth, placed = exact(ANSATZ, OBSERVABLES, THETA[0]), compiler.run(ANSATZ)
    estimator = SmoothedEstimator(1e-6, noise_on=noise_on, pass_manager=compiler, num_samples=50)
    moved = [observable.apply_layout(placed.layout) for observable in OBSERVABLES]
    for pub in ((ANSATZ, OBSERVABLES), (placed, moved)):
        assert data(estimator, *pub, THETA[0]).evs == pytest.approx(truth, abs=1e-4)


def test_a_device_gives_the_values_and_its_plan_is_what_is_charged(tmp_path):
    options = {"noise_on": "calibration", "num_samples": 44, "seed": 0}
    estimator = SmoothedEstimator(0.01, sampler=fractional([(0, 1), (1, 2)]), **options)
    pubs = [(ANSATZ, OBSERVABLES[1:], THETA[0]), (cosine(), "Z", [1.0], 0.1)]
    plan = estimator.plan(pubs, precision=0.05)
    assert (plan.jobs, plan.executions) == (2, (44 + 11) * (400 + 100))
    with pytest.raises(RuntimeError, match=r"cannot pay for a first result.*nothing was submitted"):
        estimator.run(pubs, precision=0.05, budget=plan.seconds * 0.99, journal=tmp_path / "j")
    assert not (tmp_path / "j").exists()
    result = estimator.run(pubs, precision=0.05, budget=plan.seconds * 1.001).result()
    assert result[0].data.evs == pytest.approx(exact(*pubs[0]), abs=0.08)
    assert [pub.metadata["shots"] for pub in result] == [400, 100]


def test_shot_noise_is_part_of_the_value():
    pub = cosine(), "Z", [np.pi / 2]
    estimator = SmoothedEstimator(1e-4, sampler=AerSimulator(), num_samples=400, seed=0)
    result = estimator.run([pub], precision=0.1).result()[0]
    assert [result.data.lower, result.data.upper] == pytest.approx([-0.125, 0.125], abs=0.04)
    assert any("shots" in note for note in result.metadata["notes"])
    fixed = SmoothedEstimator(0.1, shots=9, num_samples=44).run([pub], precision=0.1).result()[0]
    assert fixed.metadata["shots"] == 9
    assert SmoothedEstimator(0.1).run([pub], precision=0.1).result()[0].metadata["shots"] is None


@pytest.mark.parametrize(("shots", "slack"), [(None, 0.003), (10**6, 0.005)])
def test_the_noisy_simulator_gives_the_band_of_the_damped_value(shots, slack):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), "ry")
    where = {"sampler": NoisySimulator(noise), "shots": shots}
    found = data(SmoothedEstimator(0.05, num_samples=20_000, seed=0, **where), cosine(), "Z", [1.0])
    assert 0 <= 0.8 * np.cos(1.05) - found.lower <= slack
    assert 0 <= found.upper - 0.8 * np.cos(0.95) <= slack


def test_the_noisy_simulator_counts_only_live_qubits_since_no_pub_has_an_input_state():
    circuit, theta = real_amplitudes(12, reps=1), np.linspace(0, 0.5, 24)
    where = {"sampler": NoisySimulator(NoiseModel(["ry", "cx"])), "shots": None}
    found = data(SmoothedEstimator(1e-6, num_samples=50, **where), circuit, "Z" * 12, theta)
    assert found.evs == pytest.approx(exact(circuit, "Z" * 12, theta), abs=1e-5)


def test_the_seconds_of_a_plan_are_enough_as_a_budget():
    sampler = NoisySimulator(fractional([(0, 1)], noise_info=True))
    pubs = [(cosine(), observable, [1.0]) for observable in "XYZ"]
    for shots in range(500_000, 500_004):
        estimator = SmoothedEstimator(0.01, sampler=sampler, shots=shots, num_samples=44)
        seconds = estimator.plan(pubs).seconds
        result = estimator.run(pubs, budget=seconds).result()
        assert result[0].metadata["qpu_seconds"] == pytest.approx(seconds)


def test_a_journal_cut_anywhere_resumes_to_the_same_values(tmp_path, monkeypatch):
    scored, score = [], StatevectorEngine.score
    monkeypatch.setattr(StatevectorEngine, "capacity", lambda *_: (64, 2))
    monkeypatch.setattr(StatevectorEngine, "score", lambda *a: scored.append(1) or score(*a))
    pubs, path = [(cosine(), ["Z", "X"], [1.0]), (cosine(), "Z", [1.0])], tmp_path / "run.journal"

    def run(**options):
        return SmoothedEstimator(0.1, num_samples=100, **options).run(pubs, journal=path).result()

    whole, lines = run(), path.read_text().splitlines(keepends=True)
    assert len(lines) == 9
    for kept in range(1, 10):
        path.write_text("".join(lines[:kept]))
        scored.clear()
        again = run()
        assert len(scored) == 9 - kept
        assert all(same(a.data, b.data) for a, b in zip(whole, again, strict=True))
        assert again[0].metadata["seed"] == whole[0].metadata["seed"]
    with pytest.raises(ValueError, match="differs in radius"):
        run(radius=0.5)
    with pytest.raises(ValueError, match="differs in its number of models"):
        SmoothedClassifier(cosine(), theta=[1.0]).certify(None, journal=path)
    pubs[1] = cosine(), "X", [1.0]
    with pytest.raises(ValueError, match="differs in circuit"):
        run()
    del pubs[1]
    with pytest.raises(ValueError, match="differs in its number of models"):
        run()


@pytest.mark.parametrize(
    ("sigma", "options", "message"),
    [
        (-0.1, {}, "sigma must be a number of at least 0"),
        ([0.1, 0.1], {}, "2 entries but the circuit has 1 noise sites"),
        ({"u": 0.1}, {}, "sigma names 'u'"),
        (0.1, {"parameters": ["u"]}, "parameters has 'u'"),
        (0.1, {"parameters": ["t"], "noise_on": "angles"}, "chooses among weights"),
        (0.1, {"radius": 2, "tolerance": 0.1}, "cannot go with radius=2"),
        (0.1, {"radius": 3}, "pass num_samples=5627 or more"),
        (0.1, {"tolerance": 0.3}, r"radius of 3 at this sigma.*num_samples=5627"),
        (0.0, {"tolerance": 0.1}, "no error is covered where sigma is 0"),
        (1e-17, {}, "lost in the rounding"),
        (0.1, {"sampler": AerSimulator(), "shots": None}, "only the built-in simulator"),
        (0.1, {"sampler": AerSimulator()}, "precision must be finite and at least"),
        (0.1, {"noise_on": "pulses"}, "needs a circuit compiled for a device"),
    ],
)
def test_a_bad_request_is_refused_before_the_job_starts(sigma, options, message):
    with pytest.raises(ValueError, match=message):
        SmoothedEstimator(sigma, **options).run([(cosine(), "Z", [1.0])], precision=0.0)


def test_a_bad_call_is_refused_before_the_job_starts(tmp_path):
    estimator, pub = SmoothedEstimator(0.1), (cosine(), "Z", [1.0])
    with pytest.raises(ValueError, match="parameter values must be finite"):
        estimator.run([(cosine(), "Z", [np.nan])])
    with pytest.raises(ValueError, match="built-in simulator is not a device"):
        estimator.run([pub], budget=10)
    with pytest.raises(ValueError, match="built-in simulator is not a device"):
        estimator.plan([pub])
    with pytest.raises(ValueError, match="a journal holds each draw's values"):
        estimator.run([(cosine(), "Z", np.ones((10_001, 1)))], journal=tmp_path / "j")
    with pytest.warns(UserWarning, match="nothing is smoothed"):
        assert data(SmoothedEstimator(0), *pub).evs == pytest.approx(np.cos(1), abs=1e-12)


def test_a_draw_whose_angle_is_not_finite_is_an_error():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t").log(), 0)
    with pytest.raises(ValueError, match="not finite"):
        data(SmoothedEstimator(0.1, seed=0), circuit, "Z", [0.2])


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": {"u": 0.1}, "parameters": ["u"], "tolerance": 0.1},
        {"sigma": 0.1, "noise_on": "angles"},
        {"sigma": 0.1, "sampler": AerSimulator(), "shots": 4},
        {"sigma": 0.1, "sampler": NoisySimulator(NoiseModel()), "shots": None},
    ],
)
@pytest.mark.filterwarnings("error::qiskit_smoothcert.SmoothCertWarning")
def test_a_circuit_without_sites_has_its_plain_values(options):
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    result = SmoothedEstimator(num_samples=44, **options).run([(bell, ["XX", "YY"])]).result()[0]
    for name in ("evs", "lower", "upper"):
        assert result.data[name] == pytest.approx([1, -1], abs=1e-9)
    assert result.metadata["sites"] == []


def test_a_bound_circuit_is_not_taken_for_a_robust_one():
    with pytest.warns(UserWarning, match="covers no error.*instead of binding"):
        result = SmoothedEstimator(0.1).run([(cosine().assign_parameters([1.0]), "Z")]).result()[0]
    assert result.data.evs == pytest.approx(np.cos(1))
    assert any("no sites" in note for note in result.metadata["notes"])


def test_a_job_is_pickled_with_the_metadata_of_the_reference_estimator():
    estimator, pubs = SmoothedEstimator(0.1), [(cosine(), "Z", [1.0], 0.5)]
    job, reference = estimator.run(pubs), StatevectorEstimator().run(pubs).result()
    copy = pickle.loads(pickle.dumps(job))
    assert (copy.job_id(), copy.status()) == (job.job_id(), job.status())
    assert same(copy.result()[0].data, job.result()[0].data)
    assert copy.result().metadata == reference.metadata
    assert copy.result()[0].metadata.items() >= reference[0].metadata.items()
    assert estimator.default_precision is None


def test_evs_is_smooth_where_the_draws_in_the_middle_keep_changing():
    """At the peak, a single draw's slope is +-0.2, and the median's is close to 0."""
    t = np.linspace(-0.02, 0.02, 101)
    evs = data(SmoothedEstimator(0.3, seed=0), cosine(), "Z", t[:, None]).evs
    slopes = np.diff(evs) / np.diff(t)
    assert np.abs(slopes).max() < 0.06
    assert np.abs(np.diff(slopes)).max() < 0.01
    assert evs == pytest.approx(np.cos(0.6745 * 0.3), abs=0.004)


@pytest.mark.parametrize("where", [{}, {"sampler": NoisySimulator(NoiseModel()), "shots": 10**7}])
def test_a_band_holds_at_the_weights_with_the_luckiest_evs(where):
    """Taken from the draws of ``evs``, nearly every band that is picked would miss."""
    options = {"num_samples": 5, "radius": 0, "alpha": 0.4, **where}
    t = 1.5 + 1e-9 * np.arange(25)[:, None]
    in_that_call, in_a_later_one = [], []
    for seed in range(40):
        estimator = SmoothedEstimator(0.1, seed=seed, **options)
        seen = data(estimator, cosine(), "Z", t)
        best = seen.evs.argmin()
        in_that_call.append(seen.upper[best])
        in_a_later_one.append(data(estimator, cosine(), "Z", t[best]).upper)
    # The second largest of 5 draws is below the median with a chance of 6/32.
    for uppers in (in_that_call, in_a_later_one):
        assert np.mean(np.array(uppers) < np.cos(1.5)) < 0.4


def test_no_draw_of_evs_is_one_of_a_band(monkeypatch):
    offsets, score = [], StatevectorEngine.score
    monkeypatch.setattr(
        StatevectorEngine, "score", lambda *a: offsets.append(a[1].offsets) or score(*a)
    )
    estimator = SmoothedEstimator(0.1, num_samples=50, seed=0)
    for t in (1.0, 1.1, 1.2):
        data(estimator, cosine(), "Z", [t])
    of_bands, of_evs = np.split(np.array(offsets), 2, axis=1)
    assert (of_evs == of_evs[0]).all()
    assert len(np.unique([*of_bands, of_evs[0]])) == 4 * 50


def test_scipy_finds_a_ground_state_through_it():
    ansatz, hamiltonian = (
        real_amplitudes(2, reps=1),
        SparsePauliOp(["ZZ", "XI", "IX"], [1, 0.5, 0.5]),
    )
    estimator = SmoothedEstimator(0.003, num_samples=100, seed=0)
    found = minimize(
        lambda theta: data(estimator, ansatz, hamiltonian, theta).evs,
        [0.3, -0.2, 0.1, 0.5],
        method="BFGS",
        tol=0.001,
    )
    ground = np.linalg.eigvalsh(hamiltonian.to_matrix())[0]
    assert exact(ansatz, hamiltonian, found.x) == pytest.approx(ground, abs=0.005)
