"""Bridges to qiskit-machine-learning and scikit-learn."""

from typing import TYPE_CHECKING, Any

from ._machine_learning import from_machine_learning

if TYPE_CHECKING:
    from ._sklearn import SklearnClassifier

__all__ = ["SklearnClassifier", "from_machine_learning"]


def __getattr__(name: str) -> Any:
    if name != "SklearnClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from ._sklearn import SklearnClassifier
    except ModuleNotFoundError as error:
        raise ImportError(
            "SklearnClassifier needs scikit-learn; install it with: pip install scikit-learn"
        ) from error
    return SklearnClassifier
