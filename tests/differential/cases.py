"""Turns a seed into one combination of circuit, readout, sites, engine, noise and inputs.

Noise acts on the gates that run. So wherever the manual leaves those gates to a compiler, a case
either has no gate noise or is written in gates that need no compiling.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import SparsePauliOp, Statevector, random_statevector, random_unitary

from tests.differential.noises import (
    DEVICE_GATES,
    LINKS,
    STANDARD,
    WIDTH,
    Noise,
    device,
    noise_model,
)

AER_GATES = (
    *("h", "x", "y", "s", "sdg", "t", "sx", "sxdg", "id", "rx", "ry", "rz", "p", "r", "u"),
    *("cx", "cy", "cz", "ecr", "swap", "rxx", "ryy", "rzz", "rzx", "crx", "cry", "crz", "cp", "cu"),
    *("ccx", "cswap"),
)
OTHER_GATES = ("ch", "iswap", "dcx", "xx_plus_yy", "cs", "rccx")
ENGINES = {
    "built-in": 0.2,
    "NoisySimulator(model)": 0.33,
    "NoisySimulator(backend)": 0.27,
    "AerSimulator": 0.14,
    "StatevectorSampler": 0.06,
}
NOISE_ON = {"parameters": 0.22, "angles": 0.22, "pulses": 0.22, "calibration": 0.34}
READOUTS = {"interpret": 0.3, "outcomes": 0.3, "observables": 0.4}
INPUTS = {"features": 0.35, "Statevector": 0.2, "circuit": 0.25, "None": 0.2}
NOISES = ("names", "labels", "readout", "relaxation")


@dataclass
class Case:
    """The kinds that were drawn, and then what was built for them."""

    seed: int
    engine: str
    noise_on: str
    readout: str
    input_kind: str
    saved: bool
    form: str = ""
    """Any gates ("logical"), a device's ("native"), or "transpiled" for a device."""
    noise_kinds: tuple[str, ...] = ()
    circuit: Any = None
    features: Any = ()
    theta: Any = None
    inputs: Any = None
    classes: Any = None
    """For ``interpret``, the class of each outcome."""
    observables: Any = None
    noise: Any = None

    @property
    def on_device(self):
        return self.engine == "NoisySimulator(backend)"

    @property
    def physical(self):
        return self.noise_on in ("pulses", "calibration")

    @property
    def is_prepared(self):
        """Whether gates prepare the input state."""
        return self.input_kind == "circuit" or (self.on_device and self.input_kind == "Statevector")

    @property
    def has_known_pulses(self):
        """False if calibration sites lie on gates that the package compiles in its own way."""
        if self.noise_on != "calibration":
            return True
        if self.on_device and (self.form == "logical" or self.input_kind == "Statevector"):
            return False
        circuits = [self.circuit, *(self.inputs if self.input_kind == "circuit" else ())]
        return all({"rx", "rzz"}.isdisjoint(each.count_ops()) for each in circuits)

    @property
    def starts(self):
        """Where each of the original qubits is when the circuit begins."""
        layout = self.circuit.layout
        return layout.initial_index_layout(True) if layout else range(self.circuit.num_qubits)

    @property
    def ends(self):
        layout = self.circuit.layout
        return layout.final_index_layout() if layout else range(self.circuit.num_qubits)

    def __str__(self):
        inputs = self.inputs
        if self.input_kind == "circuit":
            inputs = [_listed(each) for each in inputs]
        elif self.input_kind == "Statevector":
            inputs = [each.data.round(3).tolist() for each in inputs]
        observables = self.observables and [each.to_list() for each in self.observables]
        return (
            f"seed {self.seed}: {self.engine}, noise_on={self.noise_on!r}, {self.form} circuit, "
            f"{self.readout}, inputs: {self.input_kind}, saved: {self.saved}\n"
            f"  circuit on {self.circuit.num_qubits} qubits: {_listed(self.circuit)}\n"
            f"  original qubits: from {list(self.starts)} to {list(self.ends)}\n"
            f"  theta: { {weight.name: value for weight, value in self.theta.items()} }\n"
            f"  inputs: {inputs}\n"
            f"  readout: {observables or self.classes or 'all outcomes'}\n"
            f"  noise: {'; '.join(self.noise.words) or 'none'}"
        )


def _listed(circuit):
    words = []
    for step in circuit.data:
        if step.name == "block":
            details = _listed(step.operation.definition)
        else:
            values = [] if step.name == "unitary" else step.params
            details = ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in values)
        bits = [circuit.find_bit(bit).index for bit in (*step.qubits, *step.clbits)]
        label = f"<{step.label}>" if step.label else ""
        words.append(f"{step.name}{label}{f'({details})' if details else ''} {bits}")
    return "; ".join(words)


def _pick(rng, options):
    """One of a sequence, or of a mapping to probabilities."""
    chances = list(options.values()) if isinstance(options, dict) else None
    return list(options)[rng.choice(len(options), p=chances)]


def draw_case(seed):
    rng = np.random.default_rng(seed)
    kinds = [_pick(rng, each) for each in (ENGINES, NOISE_ON, READOUTS, INPUTS)]
    case = Case(seed, *kinds, saved=bool(rng.random() < 0.3))
    logical = 0.06 if case.physical else 0.3 if case.on_device else 0.7
    case.form = "logical" if rng.random() < logical else _pick(rng, ["native", "transpiled"])
    if case.engine in ("NoisySimulator(model)", "AerSimulator"):
        case.noise_kinds = tuple(kind for kind in NOISES if rng.random() < 0.5)
    elif case.on_device and case.form != "logical" and case.input_kind != "Statevector":
        case.noise_kinds = ("device",) if rng.random() < 0.8 else ()
    kind = _pick(rng, {"cz": 0.35, "fractional": 0.35, "cx": 0.15, "ecr": 0.15})
    gates = _gate_set(case, kind)
    if case.noise_on == "calibration" and ("device" in case.noise_kinds or rng.random() < 0.6):
        gates = [name for name in gates if name not in ("rx", "rzz")]  # See `has_known_pulses`.
    elif case.noise_on == "angles" and "device" in case.noise_kinds:
        gates = [name for name in gates if name != "rzz"]  # Folding it would add noisy gates.
    _add_circuit(rng, case, gates, kind)
    _add_inputs(rng, case, gates)
    _add_readout(rng, case)
    _add_noise(rng, case, gates, kind)
    if case.inputs and (case.on_device or case.engine == "AerSimulator") and rng.random() < 0.7:
        del case.inputs[1:]  # Each input is slow there.
    return case


def _gate_set(case, kind):
    if case.form == "logical":
        return AER_GATES if case.noise_kinds else AER_GATES + OTHER_GATES
    if case.form == "transpiled":
        return DEVICE_GATES["cz" if kind == "fractional" else kind]
    if case.on_device or kind != "fractional":
        return DEVICE_GATES[kind]
    # With an r among a noise model's gates, a change of basis could be an r or an sx.
    has_r = case.noise_on == "pulses" and case.readout != "observables"
    return (*DEVICE_GATES[kind], "sxdg", *(("r", "rxx") if has_r else ()))


class _Writer:
    """Appends random gates, whose angles are numbers or expressions in weights and features."""

    def __init__(self, rng, gates, *, native, weights=(), features=()):
        self.rng, self.gates, self.native = rng, gates, native
        self.weights, self.features = list(weights), list(features)

    def number(self):
        return round(float(self.rng.uniform(-3, 3)), 2)

    def angle(self):
        if not self.weights or self.rng.random() < 0.25:
            return self.number()
        w, v = (_pick(self.rng, self.weights) for _ in range(2))
        x = _pick(self.rng, self.features) if self.features else 0.7
        forms = [w, w, -w, 2.5 * w, w / 2 + 0.4, w + 2 * v, w * v, w.sin(), w * w, w * x, w + x]
        return _pick(self.rng, forms)

    def qubits(self, width, count):
        if self.native and count == 2:
            return list(_pick(self.rng, [link for link in LINKS if max(link) < width]))
        return self.rng.permutation(width)[:count].tolist()

    def label(self, count):
        """An error fits one number of qubits, so a label does too."""
        return f"tag{count}" if self.rng.random() < 0.2 else None

    def gate(self, circuit, width):
        fitting = [name for name in self.gates if STANDARD[name].num_qubits <= width]
        like = STANDARD[_pick(self.rng, fitting)]
        angles = [self.angle() for _ in like.params]
        if self.native and like.name == "rzz":  # A device's range is from 0 to pi / 2.
            angles = [round(float(self.rng.uniform(0.45, 1.1)), 2)]
        gate = like.base_class(*angles, label=self.label(like.num_qubits) or like.label)
        circuit.append(gate, self.qubits(width, like.num_qubits))

    def turn(self, circuit, angle, qubit):
        if not self.native:
            circuit.ry(angle, qubit)
            return
        circuit.sx(qubit)
        circuit.rz(angle, qubit)
        circuit.sx(qubit)

    def step(self, circuit, width, depth=0):
        roll, count = self.rng.random(), int(self.rng.integers(1, min(width, 3) + 1))
        if self.native or roll > 0.25 or depth == 2:
            self.gate(circuit, width)
        elif roll < 0.1:
            matrix = random_unitary(2 ** min(count, 2), seed=self.rng)
            gate = UnitaryGate(matrix, label=self.label(matrix.num_qubits))
            circuit.append(gate, self.qubits(width, gate.num_qubits))
        else:
            body = QuantumCircuit(count, name="block")
            for _ in range(2):
                self.step(body, count, depth + 1)
            label = f"block{count}" if self.rng.random() < 0.25 else None
            circuit.append(body.to_gate(label=label), self.qubits(width, count))


def _add_circuit(rng, case, gates, kind):
    width, native = int(rng.integers(1, WIDTH + 1)), case.form == "native"
    weights = ParameterVector("w", int(rng.integers(1, 4)))
    if case.input_kind == "features":
        case.features = list(ParameterVector("x", int(rng.integers(1, 3))))
    written = AER_GATES + OTHER_GATES if case.form == "transpiled" else gates
    writer = _Writer(rng, written, native=native, weights=weights, features=case.features)
    # Only a circuit as wide as its device says which of the device's qubits it means.
    total = WIDTH if native and "device" in case.noise_kinds else width
    midway = _pick(rng, {None: 0.86, "measure": 0.07, "reset": 0.07})
    measured = []
    if case.readout != "observables" and (midway == "measure" or rng.random() < 0.7):
        measured = writer.rng.permutation(width)[: rng.integers(1, width + 1)].tolist()
    circuit = QuantumCircuit(total, len(measured) + (midway == "measure"))

    for index, parameter in enumerate([weights[0], *case.features]):
        writer.turn(circuit, parameter, index % width)
    # A preparation is refused if it runs a gate where the circuit has no calibration site.
    has_all_sites = case.noise_on == "calibration" and case.is_prepared and rng.random() < 0.85
    for qubit in range(width - 1 if has_all_sites and native else 0):
        circuit.append(STANDARD[DEVICE_GATES[kind][3]], [qubit, qubit + 1])
    steps = int(rng.integers(2, 5 if case.form == "transpiled" else 11))
    for index in range(steps):
        writer.step(circuit, width)
        qubit = int(rng.integers(width))
        if rng.random() < (0.3 if "relaxation" in case.noise_kinds else 0.08):
            circuit.delay(_pick(rng, [160, 480]), qubit)
        if rng.random() < 0.08:
            circuit.barrier()
        if midway and index == steps // 2:
            circuit.reset(qubit) if midway == "reset" else circuit.measure(qubit, len(measured))
            circuit.sx(qubit)
    # Without a last turn, most phases would never reach the readout.
    for qubit in range(total if has_all_sites else width):
        if has_all_sites or rng.random() < 0.6:
            writer.turn(circuit, writer.angle(), qubit)
    for clbit, qubit in enumerate(measured):
        circuit.measure(qubit, clbit)

    if case.form == "transpiled":
        layout = tuple((rng.permutation(width) + rng.integers(WIDTH - width + 1)).tolist())
        circuit = _compiler("cz" if kind == "fractional" else kind, layout).run(circuit)
    case.circuit = circuit
    case.theta = {p: writer.number() for p in circuit.parameters if p not in case.features}


@cache
def _compiler(kind, layout):
    return generate_preset_pass_manager(
        1,
        device(kind, False).source,
        initial_layout=list(layout),
        seed_transpiler=0,
        qubits_initially_zero=False,
    )


def _add_inputs(rng, case, gates):
    width = len(case.starts)
    if case.input_kind == "features":
        case.inputs = rng.uniform(-2, 2, (2, len(case.features))).round(2).tolist()
    elif case.input_kind == "Statevector":
        case.inputs = [random_statevector(2**width, seed=rng), Statevector.from_label("r" * width)]
    elif case.input_kind == "circuit":
        case.inputs = [_preparation(rng, case, gates, width) for _ in range(2)]


def _preparation(rng, case, gates, width):
    if case.form == "transpiled" and case.noise_on == "calibration" and rng.random() < 0.85:
        gates = gates[:3]  # The circuit need not use the same couplers.
    circuit, writer = QuantumCircuit(width), _Writer(rng, gates, native=case.form != "logical")
    if case.on_device and (case.noise_kinds or case.noise_on == "calibration"):
        # A device compiles a preparation anew, and there is only one way to compile these.
        for qubit in rng.permutation(width)[: rng.integers(1, width + 1)].tolist():
            circuit.sx(qubit)
            circuit.rz(writer.number(), qubit)
        return circuit
    writer.turn(circuit, writer.number(), int(rng.integers(width)))
    for _ in range(3):
        writer.step(circuit, width)
    return circuit


def _add_readout(rng, case):
    if case.readout == "interpret":
        outcomes = 2 ** (case.circuit.num_clbits or len(case.ends))
        rest = [_pick(rng, [0, 1, 2, None]) for _ in range(outcomes - 2)]
        case.classes = [[0, 1, *rest][index] for index in rng.permutation(outcomes)]
    elif case.readout == "observables":
        letters = _pick(rng, ["IZ", "IXZ", "IXYZ", "IXYZ"])
        width = len(case.ends)
        case.observables = [_observable(rng, letters, width) for _ in range(rng.integers(1, 4))]
        if case.circuit.layout and (width == WIDTH or rng.random() < 0.5):
            case.observables = [each.apply_layout(case.circuit.layout) for each in case.observables]


def _observable(rng, letters, width):
    terms = {}
    for _ in range(rng.integers(1, 3)):
        label = [_pick(rng, letters) if rng.random() < 0.6 else "I" for _ in range(width)]
        label[rng.integers(width)] = _pick(rng, letters[1:])
        terms["".join(label)] = round(float(rng.uniform(0.3, 1) * rng.choice([-1, 1])), 2)
    return SparsePauliOp.from_list(terms.items())


def _add_noise(rng, case, gates, kind):
    if case.on_device:
        case.noise = device(kind, bool(case.noise_kinds))
    elif case.engine == "NoisySimulator(model)" or case.noise_kinds:
        found = set(gates_of(case))
        # An error has one width, whereas unitaries differ, and so do a transpiled gate's parts.
        widths = Counter(key for key, _ in {(gate[1] or gate[0], len(gate[2])) for gate in found})
        found = {gate for gate in found if widths[gate[1] or gate[0]] == 1}
        if case.form != "logical" and case.observables:
            # Nothing says how many rz gates a change of basis has.
            found = {gate for gate in found if gate[0] != "rz" or gate[1]}
        basis = [name for name in gates if name not in OTHER_GATES]
        basis += ["unitary"] if case.form == "logical" else []
        case.noise = noise_model(
            rng,
            case.noise_kinds,
            basis,
            found,
            calibrated=case.noise_on == "calibration",
            has_delay="delay" in case.circuit.count_ops(),
        )
    else:
        case.noise = Noise()


def gates_of(case):
    """The name, label and qubits of each gate in the circuit and in its inputs' preparations."""
    yield from _gates_in(case.circuit, range(case.circuit.num_qubits))
    for preparation in case.inputs if case.input_kind == "circuit" else ():
        yield from _gates_in(preparation, case.starts)


def _gates_in(circuit, wires):
    for step in circuit.data:
        qubits = tuple(wires[circuit.find_bit(qubit).index] for qubit in step.qubits)
        if step.name == "block":
            yield from _gates_in(step.operation.definition, qubits)
        if step.label or step.name not in ("block", "barrier", "delay", "measure", "reset"):
            yield step.name, step.label or "", qubits
