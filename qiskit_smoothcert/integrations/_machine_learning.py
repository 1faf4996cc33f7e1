"""Builds a smoothed classifier from a model of qiskit-machine-learning.

Only the circuit, weights, readout and labels are taken; the network's own ``forward`` casts no
vote, since it has faults that would forge them. One check catches the faults that are not known by
name: the import's scores are compared with the network's. An import that differs, or cannot be
compared, is refused unless the user gives a readout. Other faults are told in one warning, and
repeated in every certificate.
"""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import PauliList, SparsePauliOp
from scipy.sparse import SparseEfficiencyWarning

from .._circuits.flatten import flattened
from .._circuits.wires import original_qubits, walk, without_final_measurements
from .._classifier import SmoothedClassifier
from .._engines.simulator import unsupported_reason
from .._execution.streams import Purpose, stream
from .._internals.machine_learning import (
    exact_copy,
    has_exact_sampler,
    is_fitted,
    is_plain_connector,
    label_encoding,
    overrides_forward,
    overrides_predict,
    submitted_circuit,
)
from .._model.labels import Labels
from .._model.readout import MAX_CLASSES, ObservableReadout
from .._notes import Note, SmoothCertWarning, warn
from .._numbers import Floats, real_array

if TYPE_CHECKING:
    from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

    Network: TypeAlias = SamplerQNN | EstimatorQNN

_MAX_COMPARED_QUBITS = 12  # The network's simulator takes seconds here, and doubles with each more.
_SCORE_TOLERANCE = 1e-3  # Of the readout's scale. A product formula of many steps stays below it.
# Some feature maps are defined only in the first, and some faults show only in the second.
_INPUT_RANGES = (0.05, 0.95), (-np.pi, 2 * np.pi)
_ROWS_A_RANGE = 3  # A fault moves the scores of almost every input, so a few show it.


def from_machine_learning(
    model: NeuralNetworkClassifier | Network | TorchConnector,
    *,
    weights: ArrayLike | None = None,
    **options: Any,
) -> SmoothedClassifier:
    """Wrap a trained model of qiskit-machine-learning, keeping its weights and labels.

    It compares its scores with the model's on a few inputs, on exact simulators. If they differ or
    cannot be compared, it refuses, unless you pass ``interpret`` or ``observables``. If the model
    shows another known fault of that package, it warns and its certificates say so.

    Args:
        model: A fitted ``VQC`` or ``NeuralNetworkClassifier``, a ``SamplerQNN``, an
            ``EstimatorQNN``, or a ``TorchConnector`` around one of those two.
        weights: In the order of the network's ``weight_params``. A bare network holds none, so
            without these it has to be fitted.
        **options: For :class:`.SmoothedClassifier`, such as ``sigma``, ``noise_on`` or ``seed``.
            The model's own sampler or estimator is not carried over.

    Returns:
        A classifier with the model's circuit, weights, readout and labels.

    Raises:
        TypeError: If ``model`` is none of these, or ``theta`` is given in place of ``weights``.
        ValueError: If a classifier is neither fitted nor given ``weights``, if their number is
            wrong, if the network has outputs for which the model has no label, or if the import
            is not shown to equal the model.
    """
    connectors = sys.modules.get("qiskit_machine_learning.connectors")
    if connectors is not None and isinstance(model, connectors.TorchConnector):
        if not is_plain_connector(model):
            raise ValueError(
                f"{type(model).__name__} changes its network's outputs, so certificates might be "
                "about another classifier; pass its neural_network and weights=, and what follows "
                "the network as head="
            )
        weights = model.weight.tolist() if weights is None else weights
        model = model.neural_network
    network = getattr(model, "neural_network", model)
    if not _is_supported(model) or not hasattr(network, "circuit"):
        raise TypeError(
            "model must be a VQC, or a NeuralNetworkClassifier, TorchConnector, SamplerQNN or "
            f"EstimatorQNN with a circuit, got {type(model).__name__}; otherwise pass the circuit "
            "to SmoothedClassifier"
        )
    if "theta" in options:
        raise TypeError("pass weights=, in the order of the network's weight_params, not theta=")
    theta = _read_weights(model, network, weights)
    faults: list[str] = []
    classes = None if model is network else _read_classes(model, network, faults)
    if hasattr(network, "observables"):
        circuit = network.circuit
        readout = {"observables": network.observables}
    else:
        circuit = _sampled_circuit(network.circuit, faults)
        readout = _read_readout(network, classes)
    build = partial(SmoothedClassifier, circuit, input_params=network.input_params, theta=theta)
    classifier = build(**{**readout, **options})
    # With a readout of the user's choice, the scores are meant to differ.
    if options.get("interpret") is None and options.get("observables") is None:
        plain = classifier
        if options.keys() & {"head", "num_classes"}:
            with warnings.catch_warnings(action="ignore", category=SmoothCertWarning):
                shared = options.keys() & {"noise_on", "pass_manager", "sampler", "shots"}
                plain = build(**readout, **{name: options[name] for name in shared})
        _check_agreement(plain, model, network, faults)
    if classes is not None:
        classifier.classes = classes
    faults += _readout_faults(classifier, network)
    if faults:
        warn(". Also, ".join(faults))
        # Each fault is a finding and then its remedy, which a certificate has no use for.
        notes = [Note("import", f"On import: {fault.rpartition('; ')[0]}.") for fault in faults]
        noted = classifier._model.with_notes(notes)
        classifier._set_up(noted, classifier.theta, classifier.sigma, classifier._runner.options)
    return classifier


def _is_supported(model: object) -> bool:
    if "qiskit_machine_learning" not in sys.modules:
        return False
    from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

    return isinstance(model, NeuralNetworkClassifier | SamplerQNN | EstimatorQNN)


def _read_weights(
    model: NeuralNetworkClassifier | Network, network: Network, weights: ArrayLike | None
) -> dict[Parameter, float] | None:
    if weights is None and model is not network:
        if not is_fitted(model):
            raise ValueError("the model is not fitted; call its fit first, or pass weights=")
        weights = model.weights
    if weights is None:
        return None
    values = real_array("weights", weights).ravel()
    if len(values) != network.num_weights:
        raise ValueError(
            f"weights has {len(values)} entries but the network has {network.num_weights}; pass "
            "one for each of its weight_params"
        )
    return dict(zip(network.weight_params, values, strict=True))


def _read_readout(network: SamplerQNN, classes: Labels | list[float] | None) -> dict[str, Any]:
    """The ``interpret`` and ``num_classes`` that give a sampler network's outputs."""
    shape = tuple(network.output_shape)
    interpret = network.interpret
    circuit = network.circuit
    count = math.prod(shape) if classes is None else min(math.prod(shape), len(classes))
    registers = [register for register in circuit.cregs if register.name == "meas"]
    read = [circuit.find_bit(bit).index for register in registers for bit in register]
    has_others = 0 < len(read) < circuit.num_clbits

    def flat_index(outcome: int) -> Any:
        if has_others:
            outcome = sum((outcome >> clbit & 1) << place for place, clbit in enumerate(read))
        found = interpret(outcome)
        index = np.ravel_multi_index(found, shape) if isinstance(found, tuple | list) else found
        if count < math.prod(shape) and index >= count:
            raise ValueError(
                f"the model has {count} labels, and none for its output {index}; give its "
                f"SamplerQNN interpret=lambda b: b % {count} and output_shape={count}, and train "
                "it again"
            )
        return index

    # Without interpret a network has an output for each basis state, however few bits it measures.
    return {"interpret": flat_index, "num_classes": count if count <= MAX_CLASSES else None}


def _sampled_circuit(circuit: QuantumCircuit, faults: list[str]) -> QuantumCircuit:
    if not circuit.num_clbits:
        return circuit
    if "meas" not in [register.name for register in circuit.cregs]:
        faults.append(
            'SamplerQNN reads only a register named "meas" input by input, and otherwise pools '
            "the counts of a whole batch, so its predictions may differ from the ones certified "
            'here; measure into a register named "meas", as measure_all() does, and train again'
        )
    if circuit.layout is None:
        return circuit
    flat = flattened(circuit)
    measured = {
        clbits[0]: qubits[0]
        for instruction, qubits, clbits in walk(flat)
        if instruction.name == "measure"
    }
    if measured == {qubit: qubit for qubit in range(circuit.num_qubits)}:
        # Measured after transpiling: the network rightly picks out the original qubits, as we do.
        return without_final_measurements(flat)
    _, final_qubits = original_qubits(circuit)
    if final_qubits != tuple(range(len(final_qubits))):
        faults.append(
            "SamplerQNN applies the layout a second time to a circuit that was measured before "
            "transpiling, so it was trained on other bits and its predictions will differ from the "
            "ones certified here; train it without a pass_manager, or call fit on this classifier"
        )
    return circuit


def _read_classes(model: NeuralNetworkClassifier, network: Network, faults: list[str]) -> Any:
    """The model's labels in the order of its outputs; None if they are just those indices."""
    encoder, one_hot = label_encoding(model)
    single_output = tuple(network.output_shape) == (1,)
    if hasattr(encoder, "categories_"):
        return encoder.categories_[0]
    if hasattr(encoder, "classes_"):
        if single_output:
            faults.append(
                "NeuralNetworkClassifier trains a single output toward 0 and 1 for text labels, "
                "but the sign decides, so the first label may never be predicted; train it with "
                "the labels -1 and 1"
            )
        return encoder.classes_
    if single_output:
        return [-1.0, 1.0]
    return np.eye(math.prod(network.output_shape)) if one_hot else None


def _readout_faults(classifier: SmoothedClassifier, network: Network) -> Iterator[str]:
    """Those that the model and its import share, so that no comparison shows them."""
    readout, labels = classifier._model.as_written.readout, classifier.classes.tolist()
    if isinstance(readout, ObservableReadout):
        _, final_qubits = original_qubits(network.circuit)
        read = set[int]().union(*map(_support, readout.operators))
        if spare := sorted(read - set(final_qubits)):
            yield (
                "EstimatorQNN does not move its observables with the layout: they read the spare "
                f"qubits {spare}, while the circuit ends on {list(final_qubits)}; transpile the "
                "circuit first, give the network observable.apply_layout(circuit.layout) as its "
                "observables, and train again"
            )
        return
    # Outputs that merely stand for the basis states of unmeasured qubits are nobody's classes.
    padded = 2 ** len(readout.clbits) < len(labels) == 2**network.num_virtual_qubits
    if (missing := classifier._model.voter.unreachable) and not (
        padded and classifier._classes is None
    ):
        others = f" or to {len(missing) - 1} more" if missing[1:] else ""
        yield (
            f"no outcome maps to class {missing[0]} ({labels[missing[0]]!r}){others}, so neither "
            "the model nor its smoothed form ever predicts it; train a VQC with "
            f"output_shape={len(labels)}, or a network whose interpret reaches every class"
        )


def _check_agreement(
    classifier: SmoothedClassifier, model: Any, network: Network, faults: list[str]
) -> None:
    """Refuse an import that is not shown to be the model; the known `faults` may tell why."""
    problem: str | None
    if overrides_forward(network):
        problem = f"{type(network).__name__} computes its outputs in its own way"
    elif model is not network and overrides_predict(model):
        problem = f"{type(model).__name__} predicts in its own way"
    elif (problem := _find_difference(classifier, network)) is None:
        return
    readout = "observables" if hasattr(network, "observables") else "interpret"
    raise ValueError(
        f"{problem}, so certificates might be about another classifier than the model; to certify "
        f"its circuit and weights regardless, pass a readout of your own as {readout}="
        + "".join(f". {fault}" for fault in faults)
    )


def _find_difference(classifier: SmoothedClassifier, network: Network) -> str | None:
    """Why the scores on a few inputs do not show the two to be equal, or None if they do.

    Both sides run on exact simulators, so there is no shot noise, and neither the network's
    primitive nor the classifier's is called: nothing is paid for, and no random generator moves.
    """
    model, rng = classifier._model, stream(0, Purpose.PILOT)
    reason = unsupported_reason(model)
    reference = None if reason else _narrow_copy(network)
    if reference is None:
        reason = reason or f"the network uses more than {_MAX_COMPARED_QUBITS} qubits"
        return f"the import cannot be compared with the model, since {reason}"
    theta = classifier.theta
    if theta is None:
        theta = rng.uniform(-np.pi, np.pi, len(model.weights))
    by_weight = dict(zip(model.weights, theta, strict=True))
    weights = [by_weight[weight] for weight in network.weight_params]
    exact = classifier.with_options(sampler=None, shots=None, pool=None)
    gaps = []
    for low, high in _INPUT_RANGES:
        rows = rng.uniform(low, high, (_ROWS_A_RANGE, network.num_inputs))
        X = rows if network.num_inputs else None
        try:
            # Qiskit's exact evolution makes SciPy warn about the format of a matrix.
            with warnings.catch_warnings(action="ignore", category=SparseEfficiencyWarning):
                theirs = reference.forward(X, weights).reshape(1 if X is None else len(X), -1)
            ours = exact.probabilities(X, theta)
        except (QiskitError, ValueError, TypeError) as error:
            reason = str(error)
            continue
        gaps.append(_largest_gap(ours, theirs))
    if not gaps:
        return f"the import cannot be compared with the model, since trial inputs fail ({reason})"
    if (largest := np.max(gaps)) <= _SCORE_TOLERANCE * model.readout.scale:
        return None
    cause = "".join(f" ({note.text})" for note in model.notes if note.code == "product-formula")
    return (
        f"the import's scores differ from the model's by up to {largest:.2g} on trial inputs{cause}"
    )


def _largest_gap(ours: Floats, theirs: Floats) -> float:
    """One expectation is our second score, and outputs that no outcome gives may be cut off."""
    return float(np.abs(ours[:, -theirs.shape[1] :] - theirs[:, : ours.shape[1]]).max())


def _narrow_copy(network: Network) -> Network | None:
    """An exact copy of the network without the idle qubits of a device; None if too wide."""
    circuit = submitted_circuit(network)
    instructions = [
        (instruction, qubits, clbits)
        for instruction, qubits, clbits in walk(circuit)
        if instruction.name not in ("barrier", "delay")
    ]
    used = {
        qubit
        for instruction, qubits, _ in instructions
        if instruction.name != "measure"
        for qubit in qubits
    }
    observables = [SparsePauliOp(given) for given in getattr(network, "observables", ())]
    if any(operator.num_qubits != circuit.num_qubits for operator in observables):
        return exact_copy(network, circuit, observables)  # It fails as the network does.
    kept = sorted(used.union(*map(_support, observables)))
    if len(kept) > _MAX_COMPARED_QUBITS:
        return None
    # One more qubit, which stays in 0, stands for all the idle ones that are measured.
    place = {qubit: index for index, qubit in enumerate(kept)}
    idle = len(kept)
    qubits = QuantumRegister(idle + (not observables))
    narrow = QuantumCircuit(qubits, circuit.clbits, *circuit.cregs)
    narrow.global_phase = circuit.global_phase
    if not observables and not has_exact_sampler(network):
        # The exact sampler drops the bits that are never measured, where all others read 0.
        narrow.measure(idle, narrow.clbits)
    for instruction, on_qubits, on_clbits in instructions:
        places = [place.get(qubit, idle) for qubit in on_qubits]
        narrow.append(instruction.operation, places, on_clbits)
    narrowed = [
        SparsePauliOp(PauliList.from_symplectic(o.paulis.z[:, kept], o.paulis.x[:, kept]), o.coeffs)
        for o in observables
    ]
    return exact_copy(network, narrow, narrowed)


def _support(observable: SparsePauliOp) -> set[int]:
    """The qubits on which it is not the identity."""
    paulis = observable.paulis
    return set(np.flatnonzero((paulis.x | paulis.z).any(axis=0)).tolist())
