"""The built-in simulators, which run one circuit under many draws, side by side in SIMD lanes.

Both read a circuit through `angles` and `gates`, and lower it to the plain `arrays` that the Numba
code in `kernels` interprets, so that one compilation serves every circuit. `statevector` is ideal,
and `noisy` keeps a density matrix of the live qubits, which the ideal one also uses where that is
cheaper. `front` is what both engines share, `batches` sizes and runs their work, and `normals`
draws their noise. Numba is not imported before a batch runs.
"""

from .front import Simulator
from .gates import MAX_QUBITS, UnsupportedError, reaching_gates
from .noisy.engine import NoisyEngine, noisy_engine
from .noisy.lowering import TooManyLiveQubitsError
from .noisy.simulator import NoisySimulator, adapter_for, modelled
from .statevector.engine import StatevectorEngine, unsupported_reason

__all__ = [
    "MAX_QUBITS",
    "NoisyEngine",
    "NoisySimulator",
    "Simulator",
    "StatevectorEngine",
    "TooManyLiveQubitsError",
    "UnsupportedError",
    "adapter_for",
    "modelled",
    "noisy_engine",
    "reaching_gates",
    "unsupported_reason",
]
