"""The Numba kernels. Every number in them is a vector of lanes, one lane for each draw.

Lanes never mix, so a draw's result does not depend on its neighbours. The same source is compiled
for single and for double precision. Engines call them through `launch`.
"""
