"""The private attributes of qiskit-machine-learning that the package uses. It only reads them."""

from typing import Any


def is_fitted(model: Any) -> bool:
    return model._fit_result is not None


def label_encoding(model: Any) -> tuple[Any, bool]:
    """The scikit-learn encoder of a classifier's labels, and whether it trains on one-hot rows."""
    return model._target_encoder, model._one_hot
