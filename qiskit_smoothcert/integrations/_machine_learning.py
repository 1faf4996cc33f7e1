"""Builds a smoothed classifier from a model of qiskit-machine-learning.

Only the circuit, weights, readout and labels are taken; the network's own ``forward`` is never
used, since it has faults that would forge votes.
"""

import math
import sys
import warnings
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from .._circuits.flatten import flattened
from .._circuits.wires import original_qubits, walk, without_final_measurements
from .._classifier import SmoothedClassifier
from .._internals.machine_learning import is_fitted, label_encoding
from .._model.inputs import real_array


def from_machine_learning(model: Any, *, weights: Any = None, **options: Any) -> SmoothedClassifier:
    """Wrap a trained model of qiskit-machine-learning, keeping its weights and labels.

    It warns where a fault of that package makes its predictions differ from the circuit's own.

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
    if hasattr(network, "observables"):
        circuit, readout = network.circuit, {"observables": network.observables}
    else:
        circuit, readout = _sampled_circuit(network.circuit), _outcome_readout(network)
    classifier = SmoothedClassifier(
        circuit,
        input_params=network.input_params,
        theta=_theta(model, network, weights),
        **{**readout, **options},
    )
    if model is not network and (classes := _classes(model, network)) is not None:
        classifier.classes = classes
    for index in classifier._model.readout.unreachable:
        _warn(
            f"no outcome maps to class {index} ({classifier.classes.tolist()[index]!r}), so "
            "neither the model nor its smoothed form ever predicts it; train a VQC with "
            f"output_shape={len(classifier.classes)}"
        )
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


def _outcome_readout(network: Any) -> dict[str, Any]:
    shape, interpret = tuple(network.output_shape), network.interpret

    def flat_index(outcome: int) -> Any:
        found = interpret(outcome)
        return np.ravel_multi_index(found, shape) if isinstance(found, tuple | list) else found

    return {"interpret": flat_index, "num_classes": math.prod(shape)}


def _sampled_circuit(circuit: QuantumCircuit) -> QuantumCircuit:
    if not circuit.num_clbits:
        return circuit
    if [register.name for register in circuit.cregs] != ["meas"]:
        _warn(
            'SamplerQNN reads only a register named "meas" input by input, and otherwise pools '
            "the counts of a whole batch, so its predictions may differ from the ones certified "
            "here; measure with measure_all() and train again"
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
        _warn(
            "SamplerQNN applies the layout a second time to a circuit that was measured before "
            "transpiling, so it was trained on other bits and its predictions will differ from the "
            "ones certified here; train it without a pass_manager, or call fit on this classifier"
        )
    return circuit


def _classes(model: Any, network: Any) -> Any:
    (encoder, one_hot), single_output = label_encoding(model), tuple(network.output_shape) == (1,)
    if hasattr(encoder, "categories_"):
        return encoder.categories_[0]
    if hasattr(encoder, "classes_"):
        if single_output:
            _warn(
                "NeuralNetworkClassifier trains a single output toward 0 and 1 for text labels, "
                "but the sign decides, so the first label may never be predicted; train it with "
                "the labels -1 and 1"
            )
        return encoder.classes_
    if single_output:
        return [-1.0, 1.0]
    return np.eye(math.prod(network.output_shape)) if one_hot else None


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
