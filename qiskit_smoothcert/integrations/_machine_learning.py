"""Builds a smoothed classifier from a model of qiskit-machine-learning.

Only the circuit, weights, readout and labels are taken; the network's own ``forward`` casts no
vote, since it has faults that would forge them. Whatever may make the result another classifier
than the user meant is told in one warning, and repeated in every certificate.
"""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from .._circuits.flatten import flattened
from .._circuits.wires import original_qubits, walk, without_final_measurements
from .._classifier import SmoothedClassifier
from .._internals.machine_learning import is_fitted, label_encoding, overrides_forward
from .._model.readout import MAX_CLASSES, ObservableReadout
from .._notes import Note, warn
from .._numbers import real_array
from ._comparison import difference, support


def from_machine_learning(model: Any, *, weights: Any = None, **options: Any) -> SmoothedClassifier:
    """Wrap a trained model of qiskit-machine-learning, keeping its weights and labels.

    It compares its scores with the model's on a few inputs, on exact simulators. If they differ,
    or if the model shows a known fault of that package, it warns and its certificates say so.

    Args:
        model: A fitted ``VQC`` or ``NeuralNetworkClassifier``, a ``SamplerQNN`` or an
            ``EstimatorQNN``.
        weights: In the order of the network's ``weight_params``. A bare network holds none, so
            without these it has to be fitted.
        **options: For :class:`.SmoothedClassifier`, such as ``sigma``, ``noise_on`` or ``seed``.
            The model's own sampler or estimator is not carried over.
    """
    network = getattr(model, "neural_network", model)
    if not _is_supported(model) or not hasattr(network, "circuit"):
        raise TypeError(
            "model must be a VQC, or a NeuralNetworkClassifier, SamplerQNN or EstimatorQNN with a "
            f"circuit, got {type(model).__name__}; otherwise pass the circuit to SmoothedClassifier"
        )
    if "theta" in options:
        raise TypeError("pass weights=, in the order of the network's weight_params, not theta=")
    theta, faults = _theta(model, network, weights), list[str]()
    classes = None if model is network else _classes(model, network, faults)
    if hasattr(network, "observables"):
        circuit, readout = network.circuit, {"observables": network.observables}
    else:
        circuit, readout = _sampled_circuit(network.circuit, faults), _readout(network, classes)
    classifier = SmoothedClassifier(
        circuit, input_params=network.input_params, theta=theta, **{**readout, **options}
    )
    if classes is not None:
        classifier.classes = classes
    faults += _readout_faults(classifier, network)
    # With a readout of the user's choice, the scores are meant to differ.
    if not options.keys() & {"interpret", "num_classes", "observables", "head"}:
        faults += _score_faults(classifier, network)
    if faults:
        warn(". Also, ".join(faults))
        # Each fault is a finding and then its remedy, which a certificate has no use for.
        notes = [Note("import", f"On import: {fault.rpartition('; ')[0]}.") for fault in faults]
        spec = classifier._spec.with_notes(notes)
        classifier._set_up(spec, classifier.theta, classifier.sigma, **classifier._where)
    return classifier


def _is_supported(model: Any) -> bool:
    if "qiskit_machine_learning" not in sys.modules:
        return False
    from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

    return isinstance(model, NeuralNetworkClassifier | SamplerQNN | EstimatorQNN)


def _theta(model: Any, network: Any, weights: Any) -> dict[Any, float] | None:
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


def _readout(network: Any, classes: Any) -> dict[str, Any]:
    shape, interpret, circuit = tuple(network.output_shape), network.interpret, network.circuit
    count = math.prod(shape) if classes is None else min(math.prod(shape), len(classes))
    read = [circuit.find_bit(bit).index for r in circuit.cregs if r.name == "meas" for bit in r]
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
    measured = {c[0]: q[0] for step, q, c in walk(flat) if step.name == "measure"}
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


def _classes(model: Any, network: Any, faults: list[str]) -> Any:
    (encoder, one_hot), single_output = label_encoding(model), tuple(network.output_shape) == (1,)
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


def _readout_faults(classifier: SmoothedClassifier, network: Any) -> Iterator[str]:
    """Those that the model and its import share, so that no comparison shows them."""
    readout, labels = classifier._spec.as_written.readout, classifier.classes.tolist()
    if isinstance(readout, ObservableReadout):
        _, final_qubits = original_qubits(network.circuit)
        read = set[int]().union(*map(support, readout.operators))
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


def _score_faults(classifier: SmoothedClassifier, network: Any) -> Iterator[str]:
    if overrides_forward(network):
        yield (
            f"{type(network).__name__} computes its outputs in its own way, and only its circuit "
            "and readout are imported; compare clf.probabilities(X) with its forward"
        )
    elif (gap := difference(classifier, network)) is not None:
        yield (
            f"the imported classifier's scores differ from the model's by up to {gap:.2g} on trial "
            "inputs, so its certificates are about another classifier; remove the cause, such as "
            "a PauliEvolutionGate with too few steps, or call fit on this classifier"
        )
