import cProfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import RYGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Statevector, random_statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.expressions import AngleFunction, is_proportional
from qiskit_smoothcert._model.building import build_model
from tests.classifiers import ROWS, three_classes

x, t, u = Parameter("x"), Parameter("t"), Parameter("u")


def shared(**options):
    circuit = QuantumCircuit(2)
    circuit.ry(t, 0)
    circuit.ry(t, 0)
    circuit.ry(x, 0)
    circuit.u(0, 0.5, 0.25, 1)
    circuit.cz(0, 1)
    return SmoothedClassifier(circuit, input_params=[x], theta=[0.9], seed=0, **options)


def test_each_gate_angle_is_a_site_whether_shared_data_or_fixed():
    assert shared().sites == ["t"]
    assert shared().uncovered_gates == ["ry#2:q0", "u#0:q1:0", "u#0:q1:1", "u#0:q1:2", "cz#0:q0,q1"]
    by_angle = shared(noise_on="angles")
    assert by_angle.sites == ["ry#0:q0", "ry#1:q0", "ry#2:q0", "u#0:q1:0", "u#0:q1:1", "u#0:q1:2"]
    assert by_angle.uncovered_gates == ["cz#0:q0,q1"]


@pytest.mark.parametrize(
    ("options", "spread"),
    [
        ({}, 2),
        ({"noise_on": "angles"}, np.sqrt(3)),
        ({"noise_on": "angles", "sites": ["ry#2:q0"]}, 1),
        ({"noise_on": "angles", "sites": lambda name: name < "ry#2"}, np.sqrt(2)),
    ],
)
def test_errors_add_up_as_the_sites_say(options, spread):
    votes = shared(**options).certify([-0.1], num_samples=40_000).data.counts[0, 1]
    expected = stats.norm.cdf((1.7 - np.pi / 2) / (0.1 * spread))
    assert stats.binomtest(votes, 40_000, expected).pvalue > 1e-3


def test_pulses_are_the_physical_rotations():
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.rz(t, 0)
    circuit.x(1)
    circuit.rzz(0.5, 0, 1)
    circuit.rx(0.2, 0)
    classifier = SmoothedClassifier(circuit, noise_on="pulses", theta=[1])
    assert classifier.sites == ["sx#0:q0", "x#0:q1", "rzz#0:q0,q1", "rx#0:q0"]
    assert classifier.uncovered_gates == ["rz#0:q0"]
    expected = Statevector(circuit.assign_parameters([1])).probabilities()
    np.testing.assert_allclose(classifier.probabilities(None), [expected], atol=1e-6)


@pytest.mark.parametrize("readout", [{}, {"interpret": None, "observables": ["ZXI", "IYY"]}])
def test_a_pass_manager_compiles_for_pulses_without_changing_the_classifier(readout):
    pass_manager = generate_preset_pass_manager(
        3,
        basis_gates=["rz", "sx", "x", "cz"],
        coupling_map=[[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]],
        initial_layout=[3, 0, 1],
        seed_transpiler=0,
    )
    logical = three_classes(**readout)
    with pytest.raises(ValueError, match=r"compiled for a device.*pass_manager"):
        logical.with_options(noise_on="pulses")
    pulses = logical.with_options(noise_on="pulses", pass_manager=pass_manager)
    np.testing.assert_allclose(pulses.probabilities(ROWS), logical.probabilities(ROWS), atol=1e-6)
    assert pulses.with_options(shots="auto").sites == pulses.sites
    assert pulses.with_options(noise_on="parameters").fingerprint == logical.fingerprint


def test_a_gate_in_a_loop_cannot_be_one_site():
    circuit = QuantumCircuit(1)
    with circuit.for_loop(range(3)):
        circuit.rx(t, 0)
    with pytest.raises(ValueError, match="unroll the loop"):
        SmoothedClassifier(circuit, noise_on="angles")


@pytest.mark.parametrize(
    ("angle", "expected"),
    [
        (t, True), (-2 * t, True), (x * t, True), (t + 3 * u, True), (t + x, False),
        (t + 1e-3, False), (t * u, False), (t.sin(), False), (t**2, False), (x / t, False),
    ],
    ids=str,
)  # fmt: skip
def test_proportional_angles(angle, expected):
    assert is_proportional(angle, {t, u}) == expected


@pytest.mark.parametrize(
    "angle",
    [
        (np.pi - x) * (np.pi - t),
        -(t**2),
        (-t) ** 2,
        x / (t / 3),
        2 ** t.cos(),
        abs(t).log(),
        t.arctan(),
    ],
    ids=str,
)
def test_angle_functions_agree_with_qiskit(angle):
    table = np.random.default_rng(5).uniform(-30, 30, (20, 2))
    expected = [float(angle.bind({x: a, t: b}, allow_unknown_parameters=True)) for a, b in table]
    np.testing.assert_allclose(AngleFunction(angle, {x: 0, t: 1})(table), expected, rtol=1e-12)


GATES = ["rx", "rz", "p", "u", "h", "cx", "cz", "crz", "cry", "rzz", "rxx", "rzx", "swap"]


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.sampled_from(GATES), st.permutations(range(3))), min_size=1, max_size=8),
    st.booleans(),
    st.sampled_from([None, "IZX", "IIZ"]),
)
def test_a_weight_called_inert_changes_no_score(gates, starts_in_zero, observable):
    circuit, weights = QuantumCircuit(3), iter(ParameterVector("w", 24))
    for name, qubits in gates:
        gate = get_standard_gate_name_mapping()[name]
        angles = [next(weights) for _ in gate.params]
        circuit.append(gate.base_class(*angles), qubits[: gate.num_qubits])
    measured = circuit.copy()
    if observable is None:
        measured.add_bits(QuantumCircuit(1, 2).clbits)
        measured.measure([0, 1], [0, 1])
    model = build_model(measured, observables=observable)
    inert = model.inert_columns(starts_in_zero=starts_in_zero)
    start = Statevector.from_label("000") if starts_in_zero else random_statevector(8, seed=0)
    theta, shift = np.random.default_rng(0).uniform(0, 6, (2, len(inert)))

    def scores(values):
        state = start.evolve(circuit.assign_parameters(values))
        if observable is None:
            return state.probabilities([0, 1])
        return state.expectation_value(model.readout.operators[1])

    np.testing.assert_allclose(scores(theta + inert * shift), scores(theta), atol=1e-12)


def test_inert_weights_are_found_at_both_ends_and_outside_the_light_cone():
    circuit, w = QuantumCircuit(3, 1), ParameterVector("w", 5)
    circuit.rz(w[0], 0)
    circuit.ry(w[1], 0)
    circuit.crx(w[2], 0, 1)
    circuit.ry(w[3], 2)
    circuit.rz(w[4], 0)
    circuit.measure(0, 0)
    model = build_model(circuit)
    assert model.inert_columns(starts_in_zero=True).tolist() == [True, False, True, True, True]
    assert model.inert_columns(starts_in_zero=False).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("noise_on", "sites"), [("parameters", ["u", "t"]), ("angles", ["ry#0:q0", "rz#0:q0"])]
)
def test_sigma_follows_the_order_of_listed_sites(noise_on, sites):
    circuit = QuantumCircuit(1)
    circuit.rz(t, 0)
    circuit.ry(u, 0)
    options = {"theta": [0, 1.5], "sigma": [0.5, 0], "seed": 0}
    classifier = SmoothedClassifier(circuit, noise_on=noise_on, sites=sites, **options)
    assert classifier.sites == sites
    assert classifier.certify(None).data.counts.min() > 4000


def test_a_site_keeps_the_noise_that_aer_attaches_to_its_label():
    noise, circuit = NoiseModel(basis_gates=["ry"]), QuantumCircuit(1)
    noise.add_all_qubit_quantum_error(pauli_error([("X", 1)]), "faulty")
    circuit.append(RYGate(t, label="faulty"), [0])
    options = {"sampler": AerSimulator(noise_model=noise), "shots": 9, "seed": 0}
    assert SmoothedClassifier(circuit, theta=[0], noise_on="angles", **options).predict(None) == [1]


@pytest.mark.parametrize("noise_on", ["parameters", "angles", "pulses", "calibration"])
def test_the_work_of_placing_sites_is_linear_in_gates(noise_on, monkeypatch):
    copied, resize = [], ParameterVector.resize
    monkeypatch.setattr(ParameterVector, "resize", lambda v, n: copied.append(n) or resize(v, n))

    def calls(layers):
        circuit = QuantumCircuit(2)
        for weight in ParameterVector("w", layers):
            circuit.rz(weight, 0)
            circuit.sx(0)
            circuit.cz(0, 1)
        with cProfile.Profile() as profile:
            SmoothedClassifier(circuit, noise_on=noise_on)
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)
    assert calls(200) < 4.2 * calls(50)
    assert sum(copied) < 4 * 252, "each resizing copies the whole vector"
