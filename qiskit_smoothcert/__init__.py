"""Certified robustness of quantum classifiers to errors in their gate angles."""

from . import library, stats, training
from ._certify.certificates import Certificates
from ._classifier import SmoothedClassifier
from ._version import __version__

__all__ = ["Certificates", "SmoothedClassifier", "__version__", "library", "stats", "training"]
