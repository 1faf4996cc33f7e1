"""Complex numbers as pairs of lane vectors, written so that each product fuses with its sum."""

from ..layout import Array
from .compiling import inlined
from .lanes import Complex, load, splat, store


@inlined
def get(array: Array, index: int) -> Complex:
    return load(array, 2 * index), load(array, 2 * index + 1)


@inlined
def put(array: Array, index: int, value: Complex) -> None:
    store(array, 2 * index, value[0])
    store(array, 2 * index + 1, value[1])


@inlined
def constant(like: Array, value: complex) -> Complex:
    return splat(like, value.real), splat(like, value.imag)


@inlined
def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def plus_product(total: Complex, a: Complex, b: Complex) -> Complex:
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@inlined
def plus_overlap(total: Complex, a: Complex, b: Complex) -> Complex:
    """``total + conj(a) * b``"""
    return total[0] + a[0] * b[0] + a[1] * b[1], total[1] + a[0] * b[1] - a[1] * b[0]


@inlined
def following(index: int, free: int) -> int:
    """The next larger number whose bits are all among the `free` ones."""
    return (index - free) & free
