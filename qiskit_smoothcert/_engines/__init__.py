"""Engines turn angles into class scores.

`base` says what an engine is, `select` chooses one, and `runner` drives it. `statevector` is the
built-in simulator, `sampler` serves Qiskit's samplers, and `runtime` adds what IBM's paid jobs
need.
"""
