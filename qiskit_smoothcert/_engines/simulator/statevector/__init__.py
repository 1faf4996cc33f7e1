"""The built-in simulator: one circuit under many angle draws, side by side in SIMD lanes.

`lowering` turns a model into the plain arrays of `arrays`, through `light_cone`, `angles`, `gates`,
`fusion`, `givens` and `readout`. Wide circuits of ``cx`` and one-qubit gates get a second, faster
form from `frame` and `layers`. The Numba code in `kernels` interprets the arrays, so one
compilation serves every circuit of a form.
"""

from .engine import StatevectorEngine
from .light_cone import unsupported_reason
from .normals import fill_normal

__all__ = ["StatevectorEngine", "fill_normal", "unsupported_reason"]
