"""Random small classifiers, and their scores on a faulty device by Qiskit's own arithmetic."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector

from qiskit_smoothcert import SmoothedClassifier

NOISE_ON = ["parameters", "angles", "pulses", "calibration"]
STANDARD = get_standard_gate_name_mapping()
ROTATIONS = sorted(n for n, gate in STANDARD.items() if gate.params and gate.num_qubits)
ROTATIONS.remove("delay")
READOUTS = {
    "two classes": {"interpret": lambda b: b & 1},
    "four classes": {},
    "outcomes of no class": {"interpret": [0, 1, None, 2].__getitem__},
    "one observable": {"observables": SparsePauliOp(["XZ", "IX", "II"], [2, -1, 0.4])},
    "three observables": {"observables": ["IZ", SparsePauliOp(["ZI", "XX"], [0.5, 2]), "YY"]},
}


def random_case(noise_on, readout, seed):
    """A two-qubit circuit with shared, scaled and controlled angles, and its classifier."""
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(2)
    x, w = Parameter("x"), ParameterVector("w", 2)
    angles = [w[0], w[1], 2 * w[0] - w[1] / 3, x * w[1], x.sin() - 3 * w[0], x]
    names = ROTATIONS if noise_on in NOISE_ON[:2] else ["sx", "sx", "x", "rz", "cz"]
    for qubit in range(2):
        circuit.sx(qubit)
        circuit.rz(x + w[qubit], qubit)
        circuit.sx(qubit)
        circuit.rz(1 + qubit - x / 2, qubit)
    for name in rng.choice(names, 2 if names is ROTATIONS else 6):
        gate = STANDARD[name]
        own = [angles[i] for i in rng.integers(len(angles), size=len(gate.params))]
        circuit.append(gate.base_class(*own), rng.permutation(2)[: gate.num_qubits].tolist())
    options = {"theta": rng.uniform(-3, 3, 2), "noise_on": noise_on, "seed": seed}
    return circuit, SmoothedClassifier(circuit, input_params=[x], **options, **READOUTS[readout])


def faulty_circuit(circuit, clf, x, errors):
    """The circuit as a device runs it whose sites are off by `errors`, in a tolerance's units."""
    off = dict(zip(clf.sites, errors, strict=True))
    values = {"x": x} | {f"w[{i}]": t + off.get(f"w[{i}]", 0) for i, t in enumerate(clf.theta)}
    faulty, seen = QuantumCircuit(circuit.num_qubits), []
    for step in circuit.assign_parameters(values).data:
        name, qubits = step.name, [circuit.find_bit(qubit).index for qubit in step.qubits]
        label = f"{name}#{seen.count(name)}:" + ",".join(f"q{qubit}" for qubit in qubits)
        seen.append(name)
        if name in ("sx", "x"):
            turn = np.pi / len(name) * (1 + off.get(f"amplitude:q{qubits[0]}", 0))
            faulty.rx(turn + off.get(label, 0), qubits)
            continue
        shifts = [off.get(label, off.get(f"{label}:{i}", 0)) for i in range(len(step.params))]
        faulty.append(step.operation.base_class(*np.add(step.params, shifts)), qubits)
        if name == "cz":
            faulty.rzz(off.get("coupling:q0-q1", 0), 0, 1)
            for qubit in qubits:
                faulty.rz(off.get(f"phase:q0-q1:q{qubit}", 0), qubit)
    return faulty


def true_scores(circuit, clf, readout, x, errors):
    state = Statevector(faulty_circuit(circuit, clf, x, errors))
    if (observables := READOUTS[readout].get("observables")) is None:
        classes = np.array(list(map(READOUTS[readout].get("interpret", int), range(4))))
        return np.array([state.probabilities()[classes == c].sum() for c in clf.classes])
    listed = observables if isinstance(observables, list) else [-observables, observables]
    off = dict(zip(clf.sites, errors, strict=True))
    return np.array([state.expectation_value(as_read(SparsePauliOp(o), off)).real for o in listed])


def as_read(observable, off):
    """The pulse that turns X or Y into Z goes too far by its qubit's amplitude error."""

    def read(letter, qubit):
        excess = np.pi / 2 * off.get(f"amplitude:q{qubit}", 0) * (letter in "XY")
        return SparsePauliOp([letter, "Z"], [np.cos(excess), -np.sin(excess)])

    return sum(c * read(label[0], 1).tensor(read(label[1], 0)) for label, c in observable.to_list())


def as_shifts(clf, errors):
    """From the units of a tolerance to those of ``error=``."""
    factors = np.char.startswith(clf.sites, "amplitude")
    return np.where(factors, np.log1p(np.where(factors, errors, 0)), errors)


def as_tolerance(clf, shifts):
    return np.where(np.char.startswith(clf.sites, "amplitude"), np.expm1(shifts), shifts)
