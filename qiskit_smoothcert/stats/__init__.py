"""Confidence bounds for randomized smoothing, on NumPy and SciPy alone."""

from ._bounds import (
    certified_radius,
    lower_bound,
    mean_lower_bound,
    mean_upper_bound,
    spending_thresholds,
    top_class_bounds,
    upper_bound,
)

__all__ = [
    "certified_radius",
    "lower_bound",
    "mean_lower_bound",
    "mean_upper_bound",
    "spending_thresholds",
    "top_class_bounds",
    "upper_bound",
]
