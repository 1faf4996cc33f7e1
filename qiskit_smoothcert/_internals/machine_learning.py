"""The private attributes of qiskit-machine-learning that the package uses.

The import of a model calls it, and so do the primitives under one of its gradients, or one of
qiskit-algorithms. The user's objects are only read, never changed.
"""

import inspect
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression

_RENAMED = "__gθ"  # How the gradients' own parameters begin.
_FORWARD_PASS = (
    "forward",
    "_forward",
    "_preprocess_forward",
    "_postprocess",
    "_forward_postprocess",
)


class Renaming(NamedTuple):
    """A user's circuit, and the angle in it that each parameter of a gradient stands for."""

    circuit: QuantumCircuit
    angles: dict[str, ParameterExpression]


def is_renamed(circuit: QuantumCircuit) -> bool:
    return any(parameter.name.startswith(_RENAMED) for parameter in circuit.parameters)


def find_renamings() -> list[Renaming]:
    """Those of the gradient that is calling, if one is.

    It tells its primitive nothing of the user's circuits, so they are read from its frame.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if {"self", "circuits", "g_circuits"} <= set(frame.f_code.co_varnames):
            return _renamings_in(frame.f_locals)
        frame = frame.f_back
    return []


def _renamings_in(variables: dict[str, Any]) -> list[Renaming]:
    angle_of = {}
    for known in list(getattr(variables["self"], "_gradient_circuit_cache", {}).values()):
        angle_of.update(known.gradient_parameter_map)
    pairs = zip(variables["circuits"], variables.get("g_circuits", ()), strict=False)
    renamings = []
    for circuit, renamed in {id(pair[0]): pair for pair in pairs}.values():
        angles = {each.name: angle_of[each] for each in renamed.parameters if each in angle_of}
        if not angles:
            return []
        renamings.append(Renaming(circuit, angles))
    return renamings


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


def is_plain_connector(model: Any) -> bool:
    """Whether a ``TorchConnector`` gives its network's outputs as they are."""
    has_hooks = model._forward_hooks or model._forward_pre_hooks
    return not has_hooks and model.forward.__module__.startswith("qiskit_machine_learning.")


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
