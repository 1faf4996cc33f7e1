"""Certified robustness of quantum classifiers to errors in their gate angles."""

from . import library, stats, training
from ._classifier import SmoothedClassifier
from ._engines.simulator import NoisySimulator
from ._estimator import SmoothedEstimator
from ._notes import SmoothCertWarning
from ._results.certificates import Certificates
from ._sampler import SmoothedSampler
from ._version import __version__

__all__ = [
    "Certificates",
    "NoisySimulator",
    "SmoothCertWarning",
    "SmoothedClassifier",
    "SmoothedEstimator",
    "SmoothedSampler",
    "__version__",
    "library",
    "stats",
    "training",
]
