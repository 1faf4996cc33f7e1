"""The types that the classifier's and the certificates' methods return."""

from ._certify.advice import Advice
from ._certify.cost import Plan
from ._certify.stress_test import StressTest
from ._results.bare import BareCertificates
from ._results.found import FoundErrors
from ._results.metrics import Metrics
from ._results.verdict import Verdict

__all__ = ["Advice", "BareCertificates", "FoundErrors", "Metrics", "Plan", "StressTest", "Verdict"]
