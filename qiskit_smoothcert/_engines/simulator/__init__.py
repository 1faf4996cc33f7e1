"""The built-in simulators, which run one circuit under many draws, side by side in SIMD lanes.

Both read a circuit through `angles` and `gates`, and lower it to the plain `arrays` that the Numba
code in `kernels` interprets, so that one compilation serves every circuit. `statevector` is ideal,
and `noisy` keeps a density matrix of the live qubits. `batches` sizes and runs the work of both,
and `normals` draws their noise. Numba is not imported before a batch runs.
"""

from .gates import UnsupportedError, reaching_gates, unsupported_reason
from .noisy.engine import NoisyEngine, noisy_engine
from .noisy.simulator import NoisySimulator, adapter_for, modelled
from .statevector.engine import StatevectorEngine

__all__ = [
    "NoisyEngine",
    "NoisySimulator",
    "StatevectorEngine",
    "UnsupportedError",
    "adapter_for",
    "modelled",
    "noisy_engine",
    "reaching_gates",
    "unsupported_reason",
]
