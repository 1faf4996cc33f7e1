"""Compares an imported classifier's scores with those of the network that it came from.

`from_machine_learning` calls it, as one check for every fault of an import. Both sides run on exact
simulators, so there is no shot noise, and neither the network's primitive nor the classifier's is
ever called: nothing is paid for, and no random generator moves.
"""

import logging
import warnings
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import PauliList, SparsePauliOp
from scipy.sparse import SparseEfficiencyWarning

from .._circuits.wires import walk
from .._classifier import SmoothedClassifier
from .._engines.simulator import unsupported_reason
from .._execution.streams import Purpose, stream
from .._internals.machine_learning import exact_copy, has_exact_sampler, submitted_circuit
from .._numbers import Floats

_log = logging.getLogger(__name__)
MAX_QUBITS = 12
"""The network's simulator takes seconds at this width, and twice as long for each further qubit."""
TOLERANCE = 1e-3
"""As a share of the readout's scale. A product formula of many steps stays below it."""
_RANGES = (0.05, 0.95), (-np.pi, 2 * np.pi)
"""Some feature maps are defined only in the first, and some faults show only in the second."""
_ROWS = 3


def difference(classifier: SmoothedClassifier, network: Any) -> float | None:
    """The largest difference in a score on a few inputs, if it is above the tolerance."""
    model, rng = classifier._model, stream(0, Purpose.PILOT)
    if (reason := unsupported_reason(model)) or (reference := _reference(network)) is None:
        _log.info("The import is not compared, since %s", reason or "the network is too wide")
        return None
    theta = classifier.theta
    if theta is None:
        theta = rng.uniform(-np.pi, np.pi, len(model.weights))
    by_weight = dict(zip(model.weights, theta, strict=True))
    weights = [by_weight[weight] for weight in network.weight_params]
    exact, largest = classifier.with_options(sampler=None, shots=None, pool=None), 0.0
    for low, high in _RANGES:
        rows = rng.uniform(low, high, (_ROWS, network.num_inputs))
        X = rows if network.num_inputs else None
        try:
            # Qiskit's exact evolution makes SciPy warn about the format of a matrix.
            with warnings.catch_warnings(action="ignore", category=SparseEfficiencyWarning):
                theirs = reference.forward(X, weights).reshape(1 if X is None else _ROWS, -1)
            ours = exact.probabilities(X, theta)
        except (QiskitError, ValueError, TypeError) as error:
            _log.info("The import is not compared on inputs from %g to %g: %s", low, high, error)
            continue
        largest = max(largest, _gap(ours, theirs))
    return largest if largest > TOLERANCE * model.readout.scale else None


def _gap(ours: Floats, theirs: Floats) -> float:
    """One expectation is our second score, and outputs that no outcome gives may be cut off."""
    return float(np.abs(ours[:, -theirs.shape[1] :] - theirs[:, : ours.shape[1]]).max())


def _reference(network: Any) -> Any:
    """An exact copy of the network without the idle qubits of a device; None if too wide."""
    circuit = submitted_circuit(network)
    steps = [(s, qubits, c) for s, qubits, c in walk(circuit) if s.name not in ("barrier", "delay")]
    used = {qubit for step, qubits, _ in steps if step.name != "measure" for qubit in qubits}
    observables = [SparsePauliOp(given) for given in getattr(network, "observables", ())]
    if any(operator.num_qubits != circuit.num_qubits for operator in observables):
        return exact_copy(network, circuit, observables)  # It fails as the network does.
    kept = sorted(used.union(*map(support, observables)))
    if len(kept) > MAX_QUBITS:
        return None
    # One more qubit, which stays in 0, stands for all the idle ones that are measured.
    place, idle = {qubit: index for index, qubit in enumerate(kept)}, len(kept)
    qubits = QuantumRegister(idle + (not observables))
    narrow = QuantumCircuit(qubits, circuit.clbits, *circuit.cregs)
    narrow.global_phase = circuit.global_phase
    if not observables and not has_exact_sampler(network):
        # The exact sampler drops the bits that are never measured, where all others read 0.
        narrow.measure(idle, narrow.clbits)
    for step, on_qubits, on_clbits in steps:
        narrow.append(step.operation, [place.get(qubit, idle) for qubit in on_qubits], on_clbits)
    narrowed = [
        SparsePauliOp(PauliList.from_symplectic(o.paulis.z[:, kept], o.paulis.x[:, kept]), o.coeffs)
        for o in observables
    ]
    return exact_copy(network, narrow, narrowed)


def support(observable: SparsePauliOp) -> set[int]:
    """The qubits on which it is not the identity."""
    paulis = observable.paulis
    return set(np.flatnonzero((paulis.x | paulis.z).any(axis=0)).tolist())
