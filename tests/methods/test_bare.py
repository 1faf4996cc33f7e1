"""The bounds on the bare circuit from exact scores, against closed forms and brute force."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._methods import bare as bare_method
from qiskit_smoothcert._methods.rates import SPREADS
from tests.classifiers import ROWS, rotation, three_classes, threshold
from tests.methods import faulty

X, W, V = Parameter("x"), Parameter("w"), Parameter("v")
ANGLES = np.array([0.0, 0.3, 1.2, 1.6, 2.9])


def turned_by(*angles, **options):
    circuit = QuantumCircuit(1)
    for angle in angles:
        circuit.ry(angle, 0)
    features = [X] if X in circuit.parameters else []
    theta = np.full(circuit.num_parameters - len(features), 0.1)
    return SmoothedClassifier(circuit, input_params=features, **{"theta": theta} | options)


@pytest.mark.parametrize("name", faulty.ROTATIONS)
def test_the_spread_of_each_angle_is_that_of_its_generator(name):
    gate, step = faulty.STANDARD[name], 1e-6
    points = np.random.default_rng(0).uniform(-7, 7, (60, len(gate.params)))
    for shift, spread in zip(step * np.eye(len(gate.params)), SPREADS[name], strict=True):
        found = []
        for point in points:
            after, before = (gate.base_class(*p).to_matrix() for p in (point + shift, point))
            found.append(np.ptp(np.angle(np.linalg.eigvals(before.conj().T @ after))) / step)
        assert 0.99 * spread < max(found) < spread + 1e-6


@pytest.mark.parametrize("readout", [{}, {"observables": SparsePauliOp("Z", -3), "shots": 9}])
def test_on_one_qubit_the_first_order_bound_is_exact_and_the_second_a_parabola(readout):
    bare, truth = threshold(**readout).certify_bare(ANGLES[:, None]), np.abs(ANGLES - np.pi / 2)
    assert bare.label.tolist() == [0, 0, 0, 1, 1]
    assert (bare.largest_error() < truth).all()
    np.testing.assert_allclose(bare.largest_error(order=1), truth, atol=1e-4, rtol=0)
    slope, lead = np.sin(ANGLES), np.abs(np.cos(ANGLES))
    parabola = np.sqrt(slope**2 + 2 * lead) - slope
    assert (bare.largest_error(order=2) < parabola).all()
    np.testing.assert_allclose(bare.largest_error(order=2), parabola, atol=1e-5)


def test_shared_and_scaled_weights_count_at_each_use():
    x = np.array([-4.0, 0.0, 2.0])
    bare = turned_by(2 * W - V / 2, W * X, X.sin() / 4 + W).certify_bare(x[:, None])
    distance = np.pi / 2 - np.abs(0.25 + 0.1 * x + np.sin(x) / 4)
    np.testing.assert_allclose(bare.largest_error(order=1), distance / (3.5 + np.abs(x)), rtol=1e-6)


@pytest.mark.parametrize(
    ("noise_on", "readout"),
    [
        ("parameters", "four classes"),
        ("angles", "one observable"),
        ("calibration", "four classes"),
        ("calibration", "one observable"),
    ],
)
def test_slopes_by_the_adjoint_method_are_sound_and_no_looser(noise_on, readout, monkeypatch):
    _, clf = faulty.random_case(noise_on, readout, 0)
    x = np.random.default_rng(0).uniform(-3, 3, (3, 1))
    monkeypatch.setattr(bare_method, "_SITES_A_RIVAL", 10**6)
    by_differences = clf.certify_bare(x)._limits
    monkeypatch.setattr(bare_method, "_SITES_A_RIVAL", 0)
    monkeypatch.delattr(bare_method, "_rises")
    slopes = clf.certify_bare(x)._limits.slopes
    assert (slopes <= by_differences.slopes).all()
    np.testing.assert_allclose(slopes, by_differences.slopes, rtol=0, atol=1e-4)


@pytest.mark.parametrize("width", [1, 13])
def test_slopes_by_many_sites_lie_just_above_the_closed_form(width):
    """The parity's expectation is the product of the cosines of the qubits' angles."""
    circuit, weights = QuantumCircuit(width), ParameterVector("w", 39)
    factors = np.random.default_rng(0).uniform(-1, 1, 39)
    for index, weight in enumerate(weights):
        circuit.ry(weight * (X * factors[index]) / 2, index % width)
    options = {"input_params": [X], "observables": "Z" * width, "theta": [0.3] * 39}
    slopes = SmoothedClassifier(circuit, **options).certify_bare([[0.9]])._limits.slopes[0, 0]
    angles = (0.3 * 0.9 * factors / 2).reshape(-1, width).sum(axis=0)
    truth = np.abs(np.cos(angles).prod() * np.tile(np.tan(angles), 39 // width) * 0.9 * factors)
    assert (truth < slopes).all()
    np.testing.assert_allclose(slopes, truth, rtol=0, atol=1e-6)


def test_the_second_order_bound_sees_that_errors_cancel():
    bare = turned_by(W + 1.4, -W).certify_bare(None)
    assert bare.largest_error(order=1) == pytest.approx((np.pi / 2 - 1.4) / 2)
    assert bare.largest_error() == pytest.approx(np.sqrt(np.cos(1.4) / 2), rel=1e-4)


@pytest.mark.parametrize(("pulses", "truth"), [(["x"], 1 / 2), (["sx", "x", "sx"], 1 / 4)])
def test_an_amplitude_error_is_a_fraction_of_every_pulse(pulses, truth):
    circuit = QuantumCircuit(1)
    for name in pulses:
        getattr(circuit, name)(0)
    clf = SmoothedClassifier(circuit, noise_on="calibration")
    assert clf.certify_bare(None).largest_error() == pytest.approx(truth, rel=1e-4)
    assert clf.find_error(None).size == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize("readout", faulty.READOUTS)
@pytest.mark.parametrize("noise_on", faulty.NOISE_ON)
def test_both_bounds_survive_brute_force(noise_on, readout):
    seed = 5 * faulty.NOISE_ON.index(noise_on) + list(faulty.READOUTS).index(readout)
    (circuit, clf), rng = faulty.random_case(noise_on, readout, seed), np.random.default_rng(seed)
    x = rng.uniform(-3, 3, (6, 1))
    bare, width = clf.certify_bare(x), len(clf.sites)
    sizes = bare.largest_error()
    assert (sizes >= np.maximum(bare.largest_error(order=1), bare.largest_error(order=2))).all()
    assert (sizes > 0).all()
    # The bounds are tightest on a single site, so those are scanned besides corners of the box.
    corners = rng.choice([-1, 1], (64, 1, width)) * sizes[:, None]
    alone = np.linspace(-0.95, 0.95, 20)[:, None, None, None] * np.eye(width)[:, None] + 0 * x
    errors = np.concatenate([corners, *alone])
    scores = clf.probabilities(x, error=faulty.as_shifts(clf, errors))
    changed, covered = scores.argmax(axis=-1) != bare.label, bare.covers_error(errors).covered
    assert covered[:64].all()
    assert not (changed & covered).any()
    truth = faulty.true_scores(circuit, clf, readout, x[0, 0], errors[0, 0])
    np.testing.assert_allclose(scores[0, 0], truth, atol=1e-9)
    assert 1 < np.nanmin(clf.find_error(x[:2]).size / sizes[:2]) < 10


def test_a_tolerance_takes_all_its_forms():
    bare = turned_by(2 * W + V, X).certify_bare([[0.0], [0.7]])
    room = np.pi / 2 - np.array([0.3, 1.0])
    assert bare.covers_error({"w": 0.49 * room[1]})
    assert bare.covers_error({"w": 0.51 * room[1]}).covered.tolist() == [True, False]
    assert bare.covers_error([0.99 * room[1], 0])
    assert bare.covers_error(tolerance={"weight": 0.4}).covered.tolist() == [True, False]
    assert bare.covers_error(np.tile(bare.largest_error()[:, None], 2))
    grid = np.array([0.1, 0.3, 0.5])[:, None, None] * np.ones(2)
    assert bare.covers_error(grid).covered.sum(axis=1).tolist() == [2, 1, 0]
    assert "Without smoothing" in repr(bare.covers_error(0.1))
    with pytest.raises(ValueError, match="order must be"):
        bare.largest_error(order=3)


def test_a_tie_abstains_and_rounding_proves_nothing():
    bare = threshold().certify_bare([[np.pi / 2], [np.pi / 2 + 1e-11], [1.0]])
    assert bare.abstained.tolist() == [True, True, False]
    assert bare.covers_error(0).covered.tolist() == [False, False, True]
    assert "1 of 3 certified, certain" in repr(bare)
    # The weight is lost in the sum, so that it seems to have no slope.
    assert turned_by(X * X + W).certify_bare([[1e9]]).abstained.all()


def test_a_site_that_cannot_matter_allows_any_error():
    assert turned_by(X * W).certify_bare([[0.0]]).largest_error() == np.inf
    circuit = QuantumCircuit(2)
    circuit.ry(W, [0, 1])
    circuit.ry(V, 1)
    bare = SmoothedClassifier(circuit, theta=[0, 1], interpret=lambda b: b & 1).certify_bare(None)
    assert bare.covers_error({"w": 0.57, "v": 100})
    assert not bare.covers_error({"w": 0.58})


def test_sigma_shots_and_the_way_of_running_change_nothing():
    usual = three_classes().certify_bare(ROWS)
    with ThreadPoolExecutor(2) as pool:
        clf = three_classes(sigma=0, shots=3, draws_per_job=5, pool=pool)
        clf.classes = ["a", "b", "c"]
        other = clf.certify_bare(ROWS.reshape(2, 3, 3))
    np.testing.assert_allclose(other.largest_error().ravel(), usual.largest_error(), rtol=1e-9)
    assert other.label.ravel().tolist() == ["abc"[index] for index in usual.label]
    assert other.metadata["uncovered_gates"] == usual.metadata["uncovered_gates"]
    assert "not the plurality of 3 shots" in repr(other.covers_error(0.01))


def test_input_states_have_their_own_bounds():
    states = [Statevector([np.cos(a / 2), np.sin(a / 2)]) for a in ANGLES[1:]]
    bare = rotation(0.0).certify_bare(states)
    np.testing.assert_allclose(bare.largest_error(), np.abs(ANGLES[1:] - np.pi / 2), atol=1e-7)
    assert "preparation" in repr(bare.covers_error(0.01))


@pytest.mark.parametrize(
    "angle", [W * V, W**2, W.sin() + V, abs(W), 1 / W, W.sign(), (X * W).exp()]
)
def test_a_nonlinear_angle_is_refused_with_a_way_out(angle):
    clf = turned_by(angle, X)
    with pytest.raises(ValueError, match=r'linear in the noise sites.*noise_on="angles"'):
        clf.certify_bare([[0.5]])
    assert clf.with_options(noise_on="angles").certify_bare([[0.5]]).largest_error() > 0


@pytest.mark.parametrize("angle", [W * V, W**2, W.sin() + V])
def test_a_slope_that_follows_a_site_is_refused_even_if_the_angle_reads_as_linear(
    angle, monkeypatch
):
    printer = "qiskit_smoothcert._circuits.expressions.print_anonymously"
    monkeypatch.setattr(printer, lambda *_: "2*placeholder_0")
    with pytest.raises(ValueError, match="linear in the noise sites"):
        turned_by(angle, X).certify_bare([[0.5]])


def test_a_product_is_linear_if_only_one_factor_is_a_site():
    bare = turned_by(W * V, theta=[3, 0.1], sites=["w"]).certify_bare(None)
    assert bare.largest_error() == pytest.approx((np.pi / 2 - 0.3) / 3)


def test_too_many_slopes_are_refused():
    circuit = QuantumCircuit(10)
    for index, weight in enumerate(ParameterVector("w", 500)):
        circuit.ry(X + weight, index % 10)
    clf = SmoothedClassifier(circuit, input_params=[X], theta=np.zeros(500))
    with pytest.raises(ValueError, match="pass at most 97 inputs"):
        clf.certify_bare(np.zeros((100, 1)))
