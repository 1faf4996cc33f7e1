"""What the user's own circuit gives, by a density matrix that uses no code of the package.

Gate matrices are Qiskit's and channels are Aer's. An error moves the gates as the manual says that
its sites do, under the names that `SmoothedClassifier.sites` documents.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import Statevector

from tests.differential.noises import GATE_SECONDS, STANDARD, relaxation

QUARTER = np.pi / 2
FIXED_PULSES = {"sx": QUARTER, "sxdg": -QUARTER, "x": np.pi}
FREE_PULSES = ("rx", "rzz", "r", "rxx")
COUPLERS = ("cz", "cx", "ecr")
RESET = np.outer([1, 0, 0, 0], [1, 0, 0, 1])


class Step(NamedTuple):
    name: str
    qubits: tuple[int, ...]
    params: Any = ()
    label: str | None = None
    clbit: int | None = None


def steps_of(circuit, wires):
    """A composite gate gives its parts, and then a step without effect that carries its label."""
    for step in circuit.data:
        qubits = tuple(wires[circuit.find_bit(qubit).index] for qubit in step.qubits)
        clbit = circuit.find_bit(step.clbits[0]).index if step.clbits else None
        if step.name == "block":
            yield from steps_of(step.operation.definition, qubits)
            yield Step("block", qubits, (), step.label)
        elif step.name != "barrier":
            yield Step(step.name, qubits, step.operation.params, step.label, clbit)


class State:
    """An unnormalized density matrix for each value that the clbits have taken so far."""

    def __init__(self, vector):
        self.width = vector.num_qubits
        matrix = np.outer(vector.data.conj(), vector.data)
        self.tensor = matrix.reshape(1, *[2] * (2 * self.width))
        self.outcomes = np.zeros(1, int)

    def copy(self):
        other = object.__new__(State)
        vars(other).update(vars(self))
        return other

    def _evolved(self, superoperator, qubits):
        axes = [side * self.width - qubit for side in (1, 2) for qubit in reversed(qubits)]
        order = axes + [axis for axis in range(self.tensor.ndim) if axis not in axes]
        moved = self.tensor.transpose(order)
        product = superoperator @ moved.reshape(len(superoperator), -1)
        return product.reshape(moved.shape).transpose(np.argsort(order))

    def evolve(self, superoperator, qubits):
        self.tensor = self._evolved(superoperator, qubits)

    def measure(self, qubit, clbit, confusion):
        reads = [np.diag([confusion[0, bit], 0, 0, confusion[1, bit]]) for bit in (0, 1)]
        self.tensor = np.concatenate([self._evolved(read, [qubit]) for read in reads])
        self.outcomes = np.concatenate([self.outcomes, self.outcomes | 1 << clbit])

    def distribution(self):
        size = 2**self.width
        chances = np.einsum("bii->b", self.tensor.reshape(-1, size, size)).real
        return np.bincount(self.outcomes, chances)


class Reference:
    """One case under one error, which maps site names to values."""

    def __init__(self, case, error):
        self.case, self.noise, self.error = case, case.noise, error
        self.sites = set()
        """The sites of the gates that run. Simulating fills it."""
        self._numbers = {qubit: number for number, qubit in enumerate(case.starts)}
        for step in steps_of(case.circuit, range(case.circuit.num_qubits)):
            if step.name not in ("delay", "measure", "reset"):
                for qubit in step.qubits:
                    self._numbers.setdefault(qubit, len(self._numbers))

    def readings(self):
        """For each input, the chances of some events, and the scores as an affine map of them.

        An event is a class, or the value +1 of a Pauli term. On a sampler its count is binomial.
        """
        return [self._read(self._final_state(each)) for each in self.case.inputs or [None]]

    def _final_state(self, given):
        case, width = self.case, self.case.circuit.num_qubits
        vector = Statevector.from_int(0, 2**width)
        if case.input_kind == "Statevector":
            first_column = np.outer(given.data, np.eye(len(given.data))[0])
            vector = vector.evolve(first_column, list(case.starts))
        state = State(vector)
        if case.input_kind == "circuit":
            for step in steps_of(given, case.starts):
                self._run(state, step)

        values = dict(case.theta)
        if case.noise_on == "parameters":
            values = {weight: value + self._at(weight.name) for weight, value in values.items()}
        if case.input_kind == "features":
            values.update(zip(case.features, given, strict=True))
        seen = Counter()
        for step in steps_of(case.circuit.assign_parameters(values), range(width)):
            place = ",".join(f"q{qubit}" for qubit in step.qubits)
            self._run(state, step, f"{step.name}#{seen[step.name]}:{place}")
            seen[step.name] += 1
        return state

    def _read(self, state):
        case = self.case
        if not case.observables:
            if not case.circuit.num_clbits:
                for clbit, qubit in enumerate(case.ends):
                    self._run(state, Step("measure", (qubit,), clbit=clbit))
            chances = state.distribution()
            if case.classes:
                count = 1 + max(each or 0 for each in case.classes)
                chances = np.array([[each == k for each in case.classes] for k in range(count)])
                chances = chances @ state.distribution()
            return chances, np.eye(len(chances)), 0

        operators = case.observables
        if len(operators) == 1:
            operators = [-operators[0], operators[0]]
        terms = [dict(operator.to_list()) for operator in operators]
        labels = sorted({label for each in terms for label in each})
        weights = np.array([[each.get(label, 0).real for label in labels] for each in terms])
        chances = np.array([self._even_parity(state.copy(), label) for label in labels])
        return chances, 2 * weights, -weights.sum(axis=1)

    def _even_parity(self, state, label):
        wires = self.case.ends if len(label) < state.width else range(state.width)
        for qubit, letter in zip(wires, reversed(label), strict=True):
            for name, *params in self._change_of_basis(letter):
                self._run(state, Step(name, (qubit,), params))
            if letter != "I":
                signs = self._confusion(qubit) @ [1, -1]
                state.evolve(np.diag([signs[0], 0, 0, signs[1]]), [qubit])
        return (1 + state.distribution().sum()) / 2

    def _change_of_basis(self, letter):
        if self.case.form == "logical":
            return {"X": [("h",)], "Y": [("sdg",), ("h",)]}.get(letter, [])
        return {"X": [("rz", QUARTER), ("sx",)], "Y": [("sx",)]}.get(letter, [])

    def _confusion(self, qubit):
        return self.noise.readout.get(qubit, np.eye(2))

    def _at(self, site):
        self.sites.add(site)
        return self.error.get(site, 0)

    def _run(self, state, step, name=None):
        """Apply one step with its noise. Only the circuit's own gates have a `name`."""
        if step.name == "measure":
            state.measure(*step.qubits, step.clbit, self._confusion(*step.qubits))
            return
        if step.name == "reset":
            state.evolve(RESET, step.qubits)
        pulses = [step]
        if step.name not in ("reset", "delay", "block"):
            pulses = self._as_it_runs(step, name)
        for pulse in pulses:
            if pulse.name not in ("reset", "delay", "block"):
                state.evolve(_superoperator(pulse), pulse.qubits)
            if self.case.on_device:  # A backend's error acts on each pulse that runs.
                self._add_noise(state, pulse._replace(label=None))
        if not self.case.on_device:  # A noise model's acts once for each of the user's gates.
            self._add_noise(state, step)

    def _add_noise(self, state, step):
        errors, key = self.noise.errors, step.label or step.name
        if (error := errors.get((key, step.qubits), errors.get((key, None)))) is not None:
            state.evolve(error, step.qubits)
        if step.name in self.noise.relaxing:
            seconds = step.params[0] * self.noise.dt if step.name == "delay" else GATE_SECONDS
            for qubit in step.qubits:
                state.evolve(relaxation(*self.noise.lifetimes[qubit], seconds), [qubit])

    def _as_it_runs(self, step, name):
        noise_on = self.case.noise_on
        if noise_on == "calibration":
            return self._miscalibrated(step)
        if name and noise_on == "angles" and step.name != "unitary":
            ends = [""] if len(step.params) == 1 else [f":{k}" for k in range(len(step.params))]
            angles = [a + self._at(name + end) for a, end in zip(step.params, ends, strict=True)]
            return [step._replace(params=angles)]
        if name and noise_on == "pulses" and step.name in FIXED_PULSES:
            return [Step("rx", step.qubits, [FIXED_PULSES[step.name] + self._at(name)])]
        if name and noise_on == "pulses" and step.name in FREE_PULSES:
            angle, *axis = step.params
            return [step._replace(params=[angle + self._at(name + ":0" * len(axis)), *axis])]
        return [step]

    def _miscalibrated(self, step):
        numbers = [self._numbers.get(qubit) for qubit in step.qubits]
        if step.name in (*FIXED_PULSES, "rx"):
            factor = np.exp(self._at(f"amplitude:q{numbers[0]}"))
            angle = step.params[0] if step.name == "rx" else FIXED_PULSES[step.name]
            count = 2 if step.name == "x" else 1
            return [Step("rx", step.qubits, [factor * angle / count])] * count
        if step.name not in (*COUPLERS, "rzz"):
            return [step]
        pair = "q{}-q{}".format(*sorted(numbers))
        coupling = self._at(f"coupling:{pair}")
        if step.name == "cz":
            pulses = [Step("rzz", step.qubits, [np.pi / 4 + coupling / 2])] * 2
            pulses += [Step("rz", (qubit,), [-QUARTER]) for qubit in step.qubits]
        elif step.name == "rzz":
            pulses = [step._replace(params=[step.params[0] + coupling])]
        else:
            pulses = [step, Step("rzx", step.qubits, [coupling])]
        for qubit, number in zip(step.qubits, numbers, strict=True):
            phase = self._at(f"phase:{pair}:q{number}")
            pulses.append(Step("rz", (qubit,), [phase]))
        return pulses


def _superoperator(step):
    if step.name == "unitary":
        matrix = step.params[0]
    else:
        matrix = STANDARD[step.name].base_class(*map(float, step.params)).to_matrix()
    return np.einsum("ab,cd->acbd", matrix.conj(), matrix).reshape(matrix.size, -1)
