"""Circuits that exercise the lowering: each standard gate, and random mixtures of everything."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, random_statevector, random_unitary

from tests.engines.simulator.statevector.oracle import batch_of, model_of

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if isinstance(gate, Gate) and gate.num_qubits
}

X, W = Parameter("x"), ParameterVector("w", 4)
_ANGLES = [
    *W, X, 0.0, 0.7, -2.5, 2 * W[0] - W[1] / 3 + 1, X + W[2], -W[3],
    X * W[0], W[1] * W[2], W[3].sin(), (X + 1).log(), W[0] ** 2 / 4, (W[1] / 3).exp(),
]  # fmt: skip


def around(gate):
    """The gate, with free angles, between two unitaries that hide none of its effects."""
    circuit = QuantumCircuit(4)
    circuit.unitary(random_unitary(16, seed=1), range(4))
    angles = ParameterVector("angle", len(gate.params))
    circuit.append(gate.base_class(*angles), [2, 0, 3, 1][: gate.num_qubits])
    circuit.unitary(random_unitary(16, seed=2), range(4))
    return circuit


@st.composite
def cases(draw, widths=(1, 2, 3, 4, 5, 7, 8), gates=GATES, widest_matrix=3):
    """A model and a batch for it."""
    width = draw(st.sampled_from(widths))
    circuit = QuantumCircuit(width, 3)
    with_states = draw(st.booleans())
    angles = [a for a in _ANGLES if not (with_states and X in getattr(a, "parameters", ()))]
    names = [name for name in gates if GATES[name].num_qubits <= width]
    for seed in range(draw(st.sampled_from([0, 3, 10, 25, 40]))):
        qubits = draw(st.permutations(range(width)))
        name = draw(st.sampled_from(["ry", "cx", "unitary", "prepare"]) | st.sampled_from(names))
        some = qubits[: draw(st.integers(1, widest_matrix))]
        if name == "unitary":
            circuit.unitary(random_unitary(2 ** len(some), seed=seed), some)
        elif name == "prepare":
            circuit.prepare_state(random_statevector(2 ** len(some), seed=seed), some)
        elif name in names:
            gate = GATES[name]
            arguments = [draw(st.sampled_from(angles)) for _ in gate.params]
            circuit.append(gate.base_class(*arguments), qubits[: gate.num_qubits])
    circuit.rx(W[0], draw(st.integers(0, width - 1)))

    if draw(st.booleans()):
        labels = st.lists(st.text("IIXYZ", min_size=width, max_size=width), min_size=1, max_size=3)
        sums = draw(st.lists(labels, min_size=1, max_size=3))
        readout = {"observables": [SparsePauliOp(s, [1.5, -0.5, 2][: len(s)]) for s in sums]}
    else:
        for clbit in [0, 1, *draw(st.lists(st.integers(0, 2), max_size=3))]:
            circuit.measure(draw(st.integers(0, width - 1)), clbit)
        others = draw(st.lists(st.sampled_from([0, 1, None]), min_size=6, max_size=6))
        readout = {"interpret": [0, 1, *others].__getitem__}
    features = [X] if X in circuit.parameters else []
    model = model_of(circuit, input_params=features, **readout)

    repeats = draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    states = [random_statevector(2**width, seed=seed) for seed in range(len(repeats))]
    varying = draw(st.permutations(model.site_columns.tolist()))[: draw(st.integers(1, 4))]
    return model, batch_of(model, repeats, states=states if with_states else None, varying=varying)
