"""The Numba kernels. Every number in them is a vector of lanes, one lane for each draw.

A state is an array of shape (amplitudes, 2, lanes), real parts before imaginary ones. Lanes never
mix, so a draw's result does not depend on its neighbours. The same source is compiled for single
and for double precision.
"""
