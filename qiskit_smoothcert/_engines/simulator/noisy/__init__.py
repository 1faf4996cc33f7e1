"""The noisy simulator: a compiled circuit's density matrix, under many angle draws side by side.

A state on n qubits is the 4**n real expectations of its Pauli strings, and a gate or an error is a
real *transfer matrix* on them. `simulator` holds the noise. `channels` turns it and a circuit into
transfer matrices and rotations, and `readout` turns the classes into Pauli terms. `blocks` orders
the first, and `lowering` writes both as arrays for the kernel. `live` runs batches on it: with
noise for `engine`, and without for `ideal`.
"""
