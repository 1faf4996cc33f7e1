"""Confidence bounds for randomized smoothing, on NumPy and SciPy alone."""
