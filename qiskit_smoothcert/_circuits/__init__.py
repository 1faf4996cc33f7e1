"""Tools that read and rewrite Qiskit circuits, and know nothing of classifiers or noise.

The model and the engines use them. A rewriting must keep a circuit's meaning at every parameter
value and for every input state.
"""
