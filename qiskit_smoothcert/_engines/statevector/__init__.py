"""The built-in simulator: one circuit under many angle draws, side by side in SIMD lanes.

Lowering (`cone`, `gates`, `angles`, `fusion`, `program`) turns a model into plain arrays. The
Numba kernels in `kernels/` interpret them, so one compilation serves every circuit.
"""

from .cone import unsupported_reason
from .engine import StatevectorEngine

__all__ = ["StatevectorEngine", "unsupported_reason"]
