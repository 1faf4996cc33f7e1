"""The engine that takes its scores from the shots of a sampler or backend.

`compile` and `compiled_model` prepare the circuits once. For each batch, `packing` makes PUBs, one
of the `adapters` runs them, and `measure` turns their bits into scores.
"""
