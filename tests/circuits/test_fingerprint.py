"""Different circuits get different descriptions, and equal ones the same."""

import io

import numpy as np
import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Gate, Instruction, Measure, Parameter
from qiskit.circuit.classical import expr, types
from qiskit.circuit.library import HamiltonianGate, StatePreparation
from qiskit.quantum_info import random_unitary
from qiskit_aer.noise import amplitude_damping_error

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.fingerprint import describe_circuit, details, digest, outline
from qiskit_smoothcert._circuits.flatten import flattened
from qiskit_smoothcert._model.building import build_model
from tests.circuits.parts import rotated

a, b, c = map(Parameter, "abc")


def parts(circuit, names="abc"):
    columns = {p: names.index(p.name) for p in circuit.parameters}
    return list(describe_circuit(flattened(circuit), columns))


def kinds(circuit):
    return [detail.kind for detail in details(parts(circuit))]


def turning(angle):
    circuit = QuantumCircuit(1)
    circuit.ry(angle, 0)
    return circuit


def holding(operation):
    circuit = QuantumCircuit(operation.num_qubits, operation.num_clbits)
    circuit.append(operation, circuit.qubits, circuit.clbits)
    return circuit


def in_a_block(operation):
    circuit = QuantumCircuit(1, 1)
    with circuit.if_test((0, 1)):
        circuit.append(operation, [0])
    return circuit


def reloaded(circuit):
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return qpy.load(io.BytesIO(file.getvalue()))[0]


class Opaque(Instruction):
    def __init__(self, strength):
        super().__init__("opaque", 1, 0, [])
        self.strength = strength


class MatrixOnly(Gate):
    def __init__(self, phase, params=()):
        super().__init__("matrix_only", 1, list(params))
        self.phase = phase

    def __array__(self, dtype=None, copy=None):
        return np.diag([1, np.exp(1j * self.phase)])


def renamed_inverse():
    gate = StatePreparation([0.6, 0.8j]).inverse()
    gate.name, gate.label = "state_preparation", None
    return gate


def counting(width):
    circuit = QuantumCircuit(1)
    count = circuit.add_var("count", expr.lift(3, types.Uint(width)))
    circuit.store(count, expr.bit_not(count))
    return circuit


def storing(declare_inside):
    circuit = QuantumCircuit(1, 1)
    flag = circuit.add_var("flag", False)
    body = QuantumCircuit(circuit.qubits, circuit.clbits)
    if declare_inside:
        body.add_var("flag", True)
    else:
        body.add_capture(flag)
        body.store(flag, True)
    circuit.if_test((circuit.clbits[0], 0), body, [0], [0])
    return circuit


def damping(ninths):
    return amplitude_damping_error(ninths / 9).to_instruction()


def unitary(seed):
    return random_unitary(2, seed).to_instruction()


X = np.array([[0, 1], [1, 0]])
SAME_OUTLINE = {
    "abs": (turning(a * b), turning(abs(a * b)), "piecewise"),
    "huge": (turning(1e13), turning(1e13 + 1), "digits"),
    "huge offset": (turning(a + 1e13), turning(a + 1e13 + 1), "digits"),
    "huge inside": (turning(a * b + 1e13), turning(a * b + 1e13 + 1), "product"),
    "tiny slope": (turning(1e-13 * a + 1), turning(2e-13 * a + 1), "digits"),
    "label": (holding(Measure()), holding(Measure(label="noisy")), "label"),
    "inverse": (holding(StatePreparation([0.6, 0.8j])), holding(renamed_inverse()), "inverse"),
    "attribute": (holding(Opaque(0.1)), holding(Opaque(0.2)), "instruction"),
    "own matrix": (holding(MatrixOnly(0.1)), holding(MatrixOnly(0.2)), "matrix"),
    "width": (counting(2), counting(3), "classical"),
    "scope": (storing(False), storing(True), "classical"),
}  # fmt: skip


@pytest.mark.parametrize(("first", "second", "kind"), SAME_OUTLINE.values(), ids=SAME_OUTLINE)
def test_details_tell_apart_what_the_outline_does_not(first, second, kind):
    if any(step.params for step in first.get_instructions("store")):
        pytest.skip("Before Qiskit 2.6, a store has arguments, which put its types in the outline.")
    assert digest(outline(parts(first))) == digest(outline(parts(second)))
    assert digest(parts(first)) != digest(parts(second))
    assert kind in kinds(second)


@pytest.mark.parametrize("place", [holding, in_a_block])
@pytest.mark.parametrize("make", [unitary, lambda t: HamiltonianGate(X, t), damping])
def test_matrices_are_details(place, make):
    first, again, second = (place(make(value)) for value in (1, 1, 2))
    assert set(kinds(first)) == {"matrix"}
    assert list(details(parts(first))) == list(details(parts(again)))
    assert list(details(parts(first))) != list(details(parts(second)))


def test_a_matrix_survives_a_file_and_its_last_bits():
    matrix = random_unitary(4, 0).data
    first, second = QuantumCircuit(2), QuantumCircuit(2)
    first.unitary(matrix, [0, 1])
    second.unitary(matrix * (1 + 2e-16), [0, 1])
    assert list(details(parts(reloaded(first)))) == list(details(parts(second)))


@pytest.mark.parametrize(
    ("angle", "expected"),
    [
        (0.3, []), (-700.0, []), (a, []), (2 * a - 0.4, []), (a + b, []), (a / 255 + b + c + 1, []),
        (a + 2 * b, ["expression"]), (a - b, ["expression"]), (a.sin(), ["expression"]),
        ((np.pi - a) * (np.pi - b), ["expression"]), (a * b * c, ["expression"]),
        (a * b, ["product"]), (a.cos(), ["product"]), (a / b, ["product"]),
        (abs(a), ["piecewise"]), (b * a.sign(), ["piecewise"]), (abs(a * (1 + 2j)), ["piecewise"]),
    ],
    ids=str,
)  # fmt: skip
def test_the_kinds_of_angles(angle, expected):
    assert kinds(turning(angle)) == expected


def random_angle(rng, parameters, depth=3):
    if depth == 0:
        return parameters[rng.integers(3)]
    left, right = (random_angle(rng, parameters, rng.integers(depth)) for _ in range(2))
    k = rng.uniform(-3, 3)
    forms = [
        lambda: left + right, lambda: left - right, lambda: left * right, lambda: k * left,
        lambda: k - left, lambda: left / k, lambda: left / (k + right), lambda: left**2,
        lambda: left.sin(), lambda: abs(left), lambda: (k - left) * (k - right), lambda: -left,
    ]  # fmt: skip
    return forms[rng.integers(len(forms))]()


def test_the_details_of_angles_depend_on_their_values_and_on_no_name_or_file():
    values_of = {}
    points = np.random.default_rng(0).uniform(-2, 2, (5, 3))
    for seed in range(400):
        angle = random_angle(np.random.default_rng(seed), [a, b, c])
        twin = random_angle(np.random.default_rng(seed), [*map(Parameter, "zyx")])
        described = parts(turning(angle))
        assert list(details(parts(turning(twin), "zyx"))) == list(details(described)), angle
        assert list(details(parts(reloaded(turning(angle))))) == list(details(described)), angle
        values = [angle.bind_all(dict(zip([a, b, c], row, strict=True))) for row in points]
        np.testing.assert_allclose(values_of.setdefault(digest(described), values), values)


def test_the_last_bit_of_a_coefficient_is_no_detail():
    assert parts(turning((0.1 + 0.2) * a * b)) == parts(turning(0.3 * b * a))


@pytest.mark.parametrize(
    ("operation", "cause"),
    [(Opaque(object()), "the type object"), (MatrixOnly(0, [a]), "its code")],
)
def test_what_cannot_be_described_is_refused(operation, cause):
    with pytest.raises(ValueError, match=f"{cause}.*definition"):
        parts(holding(operation))


@pytest.mark.parametrize("noise_on", ["parameters", "angles", "pulses", "calibration"])
def test_sites_add_no_detail(noise_on):
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.rz(2 * a + b, 0)
    circuit.cz(0, 1)
    circuit.sx(0)
    model = build_model(circuit).with_sites(noise_on, None)
    assert not list(details(model.describe()))
    assert model.fingerprint == digest(model.describe())


def test_fingerprints_tell_the_variables_of_nested_loops_apart():
    def fingerprint(order):
        circuit = rotated()
        with circuit.for_loop(range(2)) as i, circuit.for_loop(range(3)) as j:
            first, second = [i, j][::order]
            circuit.ry(first, 0)
            circuit.rz(second, 0)
        if circuit.num_parameters > 1:
            pytest.skip("this Qiskit takes loop variables for weights, so the circuit is refused")
        return SmoothedClassifier(circuit).fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(-1)
