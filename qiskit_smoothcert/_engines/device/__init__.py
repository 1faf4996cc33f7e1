"""Fits a model to a sampler or backend, and turns the bits that come back into scores.

`compiling` prepares the circuits once. For each batch, `packing` makes PUBs, an `adapter` runs
them, and `measure` scores their bits.
"""
