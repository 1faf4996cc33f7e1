"""Every use of another package's private attributes, in one module for each package.

After upgrading Qiskit, Aer, Runtime, qiskit-machine-learning or Numba, read its module here first.
A private attribute is written only through `qiskit.copy_with`, which reads the public value back.
"""
