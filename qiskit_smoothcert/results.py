"""The types that the classifier's and the certificates' methods return."""

from ._certify.advice import Advice
from ._certify.cost import Plan
from ._certify.stress_test import StressTest
from ._results.metrics import Metrics
from ._results.verdict import Verdict

__all__ = ["Advice", "Metrics", "Plan", "StressTest", "Verdict"]
