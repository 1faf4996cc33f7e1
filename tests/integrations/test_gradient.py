"""`SmoothedGradient`, and other packages' gradients, against closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import XXPlusYYGate, real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_machine_learning import gradients as theirs
from qiskit_machine_learning.neural_networks import SamplerQNN
from scipy.optimize import brentq
from scipy.stats import norm

from qiskit_smoothcert import NoisySimulator, SmoothedEstimator, SmoothedSampler
from qiskit_smoothcert._methods.slopes import ShiftRule
from qiskit_smoothcert.integrations import SmoothedGradient
from tests.devices import fractional

W, X = Parameter("w"), Parameter("x")
Z = SparsePauliOp("IZ")


def turned(*angles, controlled=False, measured=False):
    """Qubit 0 turns by the sum of the angles; if controlled, only with a chance of one half."""
    circuit = QuantumCircuit(2)
    circuit.h(1)
    for angle in angles:
        if controlled:
            circuit.cry(angle, 1, 0)
        else:
            circuit.ry(angle, 0)
    if measured:
        circuit.measure_all()
    return circuit


KINDS = {  # The angles, whether they are controlled, and the factor and size in size * cos(k w).
    "shared": ((W, W, -0.5 * W, W), False, 2.5, 1),
    "scaled": ((-3 * W,), False, 3, 1),
    "controlled": ((W, W), True, 2, 0.5),
}


def slopes(primitive, circuit, *arguments, **options):
    lists = ([argument] for argument in arguments)
    return SmoothedGradient(primitive, **options).run([circuit], *lists).result().gradients[0]


def slope_of_median_cosine(angle, sigma):
    """The median of cos is the cosine of m, the median of the noisy angle's size."""
    m = brentq(lambda m: norm.cdf(m, angle, sigma) - norm.cdf(-m, angle, sigma) - 0.5, 0, 3)
    above, below = norm.pdf([m, -m], angle, sigma)
    return -np.sin(m) * (above - below) / (above + below)


def without_errors():
    return NoisySimulator(NoiseModel(["ry", "cry", "h"]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["adjoint", "differences", "shots"])
def test_the_slope_of_a_median_near_its_peak(kind, engine):
    """There it is far from the bare slope, and from what any shift of the median gives."""
    angles, controlled, k, size = KINDS[kind]
    where = {"sampler": without_errors(), "shots": 10**6 if engine == "shots" else None}
    draws = 16_000 if engine == "shots" else 20_000
    estimator = SmoothedEstimator(
        0.6 / k, num_samples=draws, seed=0, **({} if engine == "adjoint" else where)
    )
    (found,) = slopes(estimator, turned(*angles, controlled=controlled), Z, [0.35 / k])
    truth = k * size * slope_of_median_cosine(0.35, 0.6)
    assert abs(truth + k * size * np.sin(0.35)) > 0.12 * k * size
    assert found == pytest.approx(truth, abs=(0.08 if engine == "shots" else 0.025) * k * size)


@pytest.mark.parametrize("noise_on", ["parameters", "angles", "calibration"])
def test_it_is_the_slope_of_the_very_evs(noise_on):
    circuit = real_amplitudes(2, reps=1)
    circuit.rx(X * circuit.parameters[0].sin(), 0)
    circuit = transpile(circuit, basis_gates=["rz", "sx", "cz"], optimization_level=0)
    observable, theta = SparsePauliOp(["ZX", "YI"], [1, 0.4]), np.linspace(0.2, 1.3, 5)
    estimator = SmoothedEstimator(0.2, noise_on=noise_on, num_samples=200, seed=1)
    steps = theta + 1e-7 * np.array([np.eye(5), -np.eye(5)])
    above, below = estimator.run([(circuit, observable, steps)]).result()[0].data.evs
    wanted = [None, circuit.parameters[:1:-1]]
    job = SmoothedGradient(estimator).run([circuit] * 2, [observable] * 2, [theta] * 2, wanted)
    whole, some = job.result().gradients
    assert whole == pytest.approx((above - below) / 2e-7, abs=1e-4)
    assert some == pytest.approx(whole[:1:-1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["built-in", "noisy", "aer"])
def test_the_slope_of_a_probability(kind, engine):
    angles, controlled, k, size = KINDS[kind]
    inner = {"built-in": None, "noisy": without_errors(), "aer": AerSampler(default_shots=4096)}
    sampler = SmoothedSampler(inner[engine], 1 / k, shots_per_draw=16, seed=0)
    (found,) = slopes(sampler, turned(*angles, controlled=controlled, measured=True), [1.2 / k])
    truth = k * size * np.sin(1.2) * np.exp(-1 / 2) / 2
    assert found.get(1, 0) + found[3] == pytest.approx(truth, rel=0.15 if engine == "aer" else 0.08)
    assert sum(found.values()) == pytest.approx(0, abs=1e-5)


def test_the_shift_rule_is_right_for_every_frequency():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.r(1.1, 0.7 * W, 0)
    circuit.crx(W * X, 0, 1)
    circuit.append(XXPlusYYGate(0.4, W), [0, 1])
    observable, at = SparsePauliOp(["XZ", "IY"]), np.array([0.3, -1.7])

    def value(row):
        return Statevector(circuit.assign_parameters(row)).expectation_value(observable).real

    rule = ShiftRule(circuit, [W, X], np.array([0]))
    rows, factors = rule.shift(np.tile(at, (20_000, 1)), np.random.default_rng(0))
    distinct, places = np.unique(rows.reshape(-1, 2), axis=0, return_inverse=True)
    found = factors.ravel() @ np.array([*map(value, distinct)])[places] / 20_000
    step = np.array([1e-6, 0])
    assert found == pytest.approx((value(at + step) - value(at - step)) / 2e-6, abs=0.005)


def test_a_network_of_a_transpiled_circuit_gets_the_slopes_of_its_own_outputs():
    circuit = QuantumCircuit(2)
    circuit.ry(X, 1)
    circuit.ry(W + X, 0)
    placed = transpile(circuit, coupling_map=[[0, 1], [1, 2]], initial_layout=[2, 0])
    sampler = SmoothedSampler(None, 1e-6, seed=0)
    roles = {"input_params": [X], "weight_params": [W], "input_gradients": True}
    qnn = SamplerQNN(circuit=placed, sampler=sampler, gradient=SmoothedGradient(sampler), **roles)
    by_input, by_weight = qnn.backward([[0.0], [np.pi]], [1.0])
    half = np.sin(1) / 2
    assert by_weight[..., 0] == pytest.approx(
        half * np.array([[-1, 1, 0, 0], [0, 0, 1, -1]]), abs=1e-5
    )
    assert by_input == pytest.approx(by_weight, abs=1e-5)


def test_a_device_is_priced_for_both_rounds_before_the_first():
    options = {
        "sampler": NoisySimulator(fractional([(0, 1)], noise_info=True)),
        "shots": 10,
        "num_samples": 44,
    }
    estimator = SmoothedEstimator(0.01, seed=0, **options)
    with pytest.raises(ValueError, match=r"budget of 3 QPU seconds.*At most 2 jobs"):
        slopes(estimator, turned(W), Z, [1.0], budget=3)
    assert slopes(estimator, turned(W), Z, [1.0], budget=5) == pytest.approx(-np.sin(1), abs=0.2)


def test_bad_requests_are_refused_before_the_job_starts():
    gradient = SmoothedGradient(SmoothedEstimator(0.1, shots=10))
    for message, arguments in {
        "enter standard gates linearly": ([turned(W * W)], [Z], [[1.0]]),
        "observables has 2 entries": ([turned(W)], [Z, Z], [[1.0]]),
        "takes one observable": ([turned(W)], [[Z, Z]], [[1.0]]),
        r"values have the shape \(2,\)": ([turned(W)], [Z], [[1.0, 2.0]]),
        "one or more of the circuit's": ([turned(W)], [Z], [[1.0]], [[X]]),
    }.items():
        with pytest.raises(ValueError, match=message):
            gradient.run(*arguments)
    with pytest.raises(TypeError, match="got StatevectorEstimator"):
        SmoothedGradient(StatevectorEstimator())


def test_a_renaming_gradient_keeps_the_noise_of_a_scaled_and_a_chosen_weight():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), "ry")
    sampler = SmoothedSampler(NoisySimulator(noise), {W: 0.25}, seed=0)
    circuit = turned(4 * W + X * X, measured=True)
    job = theirs.ParamShiftSamplerGradient(sampler).run([circuit] * 8, [[0.2, 0.7]] * 8)
    found = np.mean([by_w[1] + by_w[3] for by_w, _ in job.result().gradients])
    assert found == pytest.approx(0.8 * 2 * np.sin(1.29) * np.exp(-1 / 2), abs=0.06)


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
@pytest.mark.parametrize(
    "kind", [theirs.ParamShiftEstimatorGradient, theirs.LinCombEstimatorGradient]
)
def test_a_renaming_gradient_fits_a_median_under_slight_noise(kind, noise_on):
    gradient = kind(SmoothedEstimator(0.02, noise_on=noise_on, seed=0))
    (found,) = gradient.run([turned(2 * W)], [Z], [[0.3]]).result().gradients[0]
    assert found == pytest.approx(-2 * np.sin(0.6), abs=0.01)


@pytest.mark.parametrize(
    ("circuit", "options", "cause"),
    [
        (turned(W, W), {}, "share the noise of w"),
        (turned(W, controlled=True), {}, "share the noise of w"),
        (turned(W * W), {}, "no fixed size"),
        (turned(30 * W), {}, "this one has 0.3"),
        (turned(W, controlled=True), {"noise_on": "angles"}, "changes the gates"),
        (turned(W), {"noise_on": "calibration"}, "changes the gates"),
    ],
)
def test_a_gradient_that_would_be_wrong_is_refused_by_name(circuit, options, cause):
    gradient = theirs.ParamShiftEstimatorGradient(SmoothedEstimator(0.01, **options))
    with pytest.raises(ValueError, match=f"{cause}.*SmoothedGradient"):
        gradient.run([circuit], [Z], [[0.3]]).result()


def test_a_sampler_refuses_such_a_gradient_too():
    sampler = SmoothedSampler(None, 0.1)
    with pytest.raises(ValueError, match=r"share the noise of w.*SmoothedGradient"):
        theirs.ParamShiftSamplerGradient(sampler).run([turned(W, W, measured=True)], [[1]]).result()
    nested = theirs.ParamShiftSamplerGradient(SmoothedSampler(sampler, 0.1))
    with pytest.raises(ValueError, match=r"inside this one.*SmoothedGradient"):
        nested.run([turned(W, measured=True)], [[1]]).result()
    with pytest.raises(ValueError, match=r"cannot be found.*SmoothedGradient"):
        sampler.run([(turned(Parameter("__gθ0"), measured=True), [1])])
