"""Bridges to qiskit-machine-learning and scikit-learn."""

from typing import TYPE_CHECKING, Any

from qiskit.utils.optionals import HAS_SKLEARN

from ._gradient import SmoothedGradient
from ._machine_learning import from_machine_learning

if TYPE_CHECKING:
    from ._sklearn import SklearnClassifier

__all__ = ["SklearnClassifier", "SmoothedGradient", "from_machine_learning"]


def __getattr__(name: str) -> Any:
    if name != "SklearnClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    HAS_SKLEARN.require_now(name)
    from ._sklearn import SklearnClassifier

    return SklearnClassifier
