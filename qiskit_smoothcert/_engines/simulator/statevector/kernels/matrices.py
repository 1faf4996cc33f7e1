"""Builds each draw's 4x4 matrices.

A matrix A + iB is four planes of 16 vectors: A, B, A + B and B - A. With the last two, a complex
product takes three multiplications instead of four.
"""

from ..arrays import Array, Program
from .compiling import inlined, kernel
from .lanes import Real, load, splat, store

REAL, IMAGINARY, SUM, DIFFERENCE, MATRIX_VECTORS = range(0, 80, 16)


@kernel
def build_matrices(program: Program, sines: Array, matrices: Array) -> None:
    for index in range(len(program.matrices)):
        recipe, matrix = program.matrices[index], matrices[index]
        for entry in range(SUM):
            store(matrix, entry, splat(matrix, program.origins[index, entry]))
        for position in range(recipe.begin, recipe.end):
            rotation = program.rotations[position]
            cosine, sine = load(sines, 2 * rotation.angle), load(sines, 2 * rotation.angle + 1)
            turn_rows(matrix, rotation.first, rotation.second, cosine, sine)
        if not recipe.real:
            complete(matrix)


@inlined
def turn_rows(matrix: Array, first: int, second: int, cosine: Real, sine: Real) -> None:
    for column in range(4):
        p, q = load(matrix, 4 * first + column), load(matrix, 4 * second + column)
        store(matrix, 4 * first + column, cosine * p - sine * q)
        store(matrix, 4 * second + column, cosine * q + sine * p)


@inlined
def complete(matrix: Array) -> None:
    """Fill the last two planes from the first two."""
    for entry in range(16):
        real, imaginary = load(matrix, REAL + entry), load(matrix, IMAGINARY + entry)
        store(matrix, SUM + entry, real + imaginary)
        store(matrix, DIFFERENCE + entry, imaginary - real)
