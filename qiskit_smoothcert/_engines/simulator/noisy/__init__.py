"""The noisy simulator: a compiled circuit's density matrix, under many angle draws side by side.

A state on n qubits is the 4**n real expectations of its Pauli strings, and a gate or an error is a
real *transfer matrix* on them. `simulator` holds the noise, and `channels` reads it from Aer's
model. `operations` turns a circuit into transfer matrices and rotations, and `readout` turns the
classes into Pauli terms. `lowering` writes both as the `arrays` that `kernels` interprets.
"""

from .engine import noisy_engine
from .simulator import NoisySimulator, adapter_for

__all__ = ["NoisySimulator", "adapter_for", "noisy_engine"]
