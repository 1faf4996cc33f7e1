"""The built-in simulator: one circuit under many angle draws, side by side in SIMD lanes.

`lowering` turns a model into the plain arrays of `arrays`, through `light_cone`, `angles`, `gates`,
`fusion` and `givens`. The Numba code in `kernels` interprets those arrays, so one compilation
serves every circuit.
"""

from .engine import StatevectorEngine
from .light_cone import unsupported_reason
from .normals import fill_normal

__all__ = ["StatevectorEngine", "fill_normal", "unsupported_reason"]
