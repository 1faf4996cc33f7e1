"""Engines turn angles into class scores.

`base` says what an engine is, and `select` chooses one. `simulator` has the built-in ones, `device`
compiles for any sampler, `samplers` serves each kind, and `runtime` adds what IBM's paid jobs need.
"""
