"""Complex numbers as pairs of lane vectors, written so that each product fuses with its sum."""

from ..arrays import Array
from .compiling import inlined
from .lanes import Complex, Real, bit_count, load, splat, store


@inlined
def get(array: Array, index: int) -> Complex:
    return load(array, 2 * index), load(array, 2 * index + 1)


@inlined
def put(array: Array, index: int, value: Complex) -> None:
    store(array, 2 * index, value[0])
    store(array, 2 * index + 1, value[1])


@inlined
def clear(array: Array) -> None:
    for index in range(array.size):
        array.flat[index] = 0


@inlined
def constant(like: Array, value: complex) -> Complex:
    return splat(like, value.real), splat(like, value.imag)


@inlined
def plus_scaled(total: Complex, weight: Real, value: Complex) -> Complex:
    return total[0] + weight * value[0], total[1] + weight * value[1]


@inlined
def plus_product(total: Complex, a: Complex, b: Complex) -> Complex:
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@inlined
def plus_overlap(total: Complex, a: Complex, b: Complex) -> Complex:
    """``total + conj(a) * b``"""
    return total[0] + a[0] * b[0] + a[1] * b[1], total[1] + a[0] * b[1] - a[1] * b[0]


@inlined
def parity_sign(bits: int) -> int:
    """-1 if an odd number of bits is set, else 1."""
    return -1 if bit_count(bits) & 1 else 1


@inlined
def choices(free: int) -> int:
    """How many numbers have all their bits among the `free` ones."""
    return 1 << int(bit_count(free))


@inlined
def following(index: int, free: int) -> int:
    """The next larger of those numbers; 0 after the last."""
    return (index - free) & free
