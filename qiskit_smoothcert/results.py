"""The types that the classifier's and the certificates' methods return."""

from ._certify.injection import StressTest
from ._certify.metrics import Metrics
from ._certify.plan import Advice, Plan
from ._certify.verdict import Verdict

__all__ = ["Advice", "Metrics", "Plan", "StressTest", "Verdict"]
