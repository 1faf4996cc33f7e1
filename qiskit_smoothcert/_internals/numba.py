"""The parts of Numba outside its public interface that the kernels use. Importing this loads it."""

from typing import Any

from numba.core.registry import cpu_target

CPU = cpu_target.target_context.codegen().magic_tuple()
"""The platform, the processor and its features, as Numba compiles for them."""
NO_REFERENCE_COUNTS = {"_nrt": False}


def ziggurat_tables() -> Any:
    """NumPy's tables for normal draws. `statevector.normals` does without them if this fails."""
    from numba.np.random import _constants

    return _constants
