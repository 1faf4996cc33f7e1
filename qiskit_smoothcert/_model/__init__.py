"""What is classified: the circuit, its readout, its noise sites, its inputs and its votes.

Nothing here knows where a circuit runs. Start with `spec`, which builds the `model`.
"""
