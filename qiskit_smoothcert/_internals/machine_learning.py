"""The private attributes of qiskit-machine-learning that the package uses.

The import of a model calls it. The user's objects are only read, never changed.
"""

from typing import Any

from qiskit import QuantumCircuit

_FORWARD_PASS = (
    "forward",
    "_forward",
    "_preprocess_forward",
    "_postprocess",
    "_forward_postprocess",
)


def is_fitted(model: Any) -> bool:
    return model._fit_result is not None


def label_encoding(model: Any) -> tuple[Any, bool]:
    """The scikit-learn encoder of a classifier's labels, and whether it trains on one-hot rows."""
    return model._target_encoder, model._one_hot


def submitted_circuit(network: Any) -> QuantumCircuit:
    """What the network gives its primitive; the parameters are the inputs, then the weights."""
    return network._circuit


def has_exact_sampler(network: Any) -> bool:
    return bool(getattr(network.sampler, "_exact_mode", False))


def overrides_forward(network: Any) -> bool:
    """Whether a subclass takes part in computing the network's outputs."""
    kind, base = type(network), _base_class(network)
    return any(
        name in vars(network) or getattr(kind, name, None) is not getattr(base, name, None)
        for name in _FORWARD_PASS
    )


def overrides_predict(model: Any) -> bool:
    """Whether a classifier turns its network's outputs into labels in a way of its own."""
    return not model.predict.__module__.startswith("qiskit_machine_learning.")


def exact_copy(network: Any, circuit: QuantumCircuit, observables: Any = None) -> Any:
    """The network on that package's exact simulator, with another circuit and observables.

    It is of the base class, so that no code of a subclass can reach the user's own primitive.
    """
    from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

    copy: Any = object.__new__(_base_class(network))
    vars(copy).update(vars(network), sampler=QMLSampler(), estimator=QMLEstimator())
    vars(copy).update(_circuit=circuit, _observables=observables, _sparse=False)
    return copy


def _base_class(network: Any) -> Any:
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

    return EstimatorQNN if isinstance(network, EstimatorQNN) else SamplerQNN
