"""The types that the classifier's and the certificates' methods return."""

from ._execution.budget import Plan
from ._methods.advice import Advice
from ._methods.stress import StressTest
from ._results.bare import BareCertificates, FoundErrors
from ._results.metrics import Metrics
from ._results.verdict import Verdict

__all__ = ["Advice", "BareCertificates", "FoundErrors", "Metrics", "Plan", "StressTest", "Verdict"]
