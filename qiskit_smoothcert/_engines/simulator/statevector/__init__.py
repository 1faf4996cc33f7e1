"""The ideal simulator, which keeps a state vector for each draw.

`lowering` writes a model as arrays, with its gates fused into `blocks`. Wide circuits of ``cx`` and
one-qubit gates get a second, faster form in `layers`.
"""
