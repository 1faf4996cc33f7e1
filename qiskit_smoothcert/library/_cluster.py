"""Ground states and phases of the generalized cluster Hamiltonian on a ring."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qiskit.quantum_info import Statevector

from .._numbers import Floats, Ints, resolve_seed, whole_number

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_QUBITS = 20  # The Hamiltonian is built whole, and doubles with each qubit.
MAX_BYTES = 2**32  # Of the states of one data set, which are all held in memory.
MAX_COUPLING = 1e3  # With more, the field is too weak to tell the lowest levels apart.
_COUPLING_RANGE = 4.0  # A data set's couplings lie within this of 0, which spans all four phases.
_MAX_DENSE_SIZE = 64  # Matrices this small are diagonalized whole, without iterating.
_DEGENERATE = 1e-9  # Energies closer than this, relative to their size, count as equal.

_Basis: TypeAlias = NDArray[np.int32]


def cluster_phase(j1: ArrayLike, j2: ArrayLike) -> Any:
    """Give the phase of the infinite cluster chain at these couplings.

    ===== ============================== ===============================================
    Label Phase                          Region
    ===== ============================== ===============================================
    0     symmetry-protected topological ``j2 > max(1, |j1| - 1)`` or ``j2 < -|j1| - 1``
    1     ferromagnetic                  the rest, with ``j1 < 0``
    2     antiferromagnetic              the rest, with ``j1 >= 0``
    3     trivial                        ``|j1| - 1 < j2 < 1``
    ===== ============================== ===============================================

    Args:
        j1: The coupling of neighbours in :func:`cluster_ground_state`, or an array of them.
        j2: The three-qubit coupling, or an array that broadcasts with ``j1``.

    Returns:
        The label as an ``int``, or an array of labels.

    Raises:
        TypeError: If a coupling is not made of real numbers.
        ValueError: If one is not finite, or the two do not broadcast.
    """
    first, second = np.broadcast_arrays(_read_couplings("j1", j1), _read_couplings("j2", j2))
    size = np.abs(first)
    topological = (second > np.maximum(1, size - 1)) | (second < -size - 1)
    trivial = (size - 1 < second) & (second < 1)
    labels = np.select([topological, trivial, first < 0], [0, 3, 1], default=2).astype(np.int64)
    return labels if labels.ndim else int(labels)


def cluster_ground_state(num_qubits: int, j1: float, j2: float) -> Statevector:
    """Compute the ground state of ``sum_k Z_k + j1 X_k X_(k+1) - j2 X_(k-1) Z_k X_(k+1)``.

    The state has a definite parity (the product of all ``Z``), which is even when the two
    parities have the same energy. Equal arguments give the same amplitudes, up to rounding.

    Args:
        num_qubits: The length of the ring, from 3 to 20.
        j1: The coupling of neighbours, at most 1,000 in size.
        j2: The three-qubit coupling, at most 1,000 in size.

    Returns:
        The normalized state, whose amplitudes are real.

    Raises:
        TypeError: If an argument is not a real number.
        ValueError: If one is out of range, or a coupling is an array.
    """
    for name, value in (("j1", j1), ("j2", j2)):
        given = _read_couplings(name, value)
        if given.ndim or abs(given) > MAX_COUPLING:
            raise ValueError(
                f"{name} must be one number of size at most {MAX_COUPLING:g}, got {value!r}"
            )
    return _Ring(num_qubits).ground_state(float(j1), float(j2))


@overload
def cluster_phase_dataset(
    num_qubits: int,
    size: int,
    *,
    seed: int | np.random.Generator | None = None,
    return_couplings: Literal[False] = False,
) -> tuple[list[Statevector], Ints]: ...
@overload
def cluster_phase_dataset(
    num_qubits: int,
    size: int,
    *,
    seed: int | np.random.Generator | None = None,
    return_couplings: Literal[True],
) -> tuple[list[Statevector], Ints, Floats]: ...
def cluster_phase_dataset(
    num_qubits: int,
    size: int,
    *,
    seed: int | np.random.Generator | None = None,
    return_couplings: bool = False,
) -> tuple[list[Statevector], Ints] | tuple[list[Statevector], Ints, Floats]:
    """Draw ground states with both couplings uniform in [-4, 4], and label them by phase.

    The phases have unequal areas, so the trivial one makes up only 1 in 16 of the states.

    Args:
        num_qubits: The length of the ring, from 3 to 20.
        size: How many states to draw. Together they may take up to 4 GiB.
        seed: An integer or a NumPy ``Generator``. A smaller set with the same integer is the
            start of a larger one, so give training and test sets different seeds.
        return_couplings: Whether to add the ``(size, 2)`` array of ``j1`` and ``j2``.

    Returns:
        ``(states, labels)`` as from :func:`cluster_ground_state` and :func:`cluster_phase`, or
        ``(states, labels, couplings)``.

    Raises:
        TypeError: If ``num_qubits``, ``size`` or ``seed`` is of another type.
        ValueError: If one of them is out of range, or the states would take over 4 GiB.
    """
    num_qubits = whole_number("num_qubits", num_qubits, least=3, most=MAX_QUBITS)
    size = whole_number("size", size)
    max_size = MAX_BYTES // (16 * 2**num_qubits)
    if size > max_size:
        raise ValueError(
            f"{size:,} states of {num_qubits} qubits pass the limit of 4 GiB; draw at most "
            f"{max_size:,} at a time, with different seeds"
        )
    rng = np.random.default_rng(resolve_seed(seed))
    couplings = rng.uniform(-_COUPLING_RANGE, _COUPLING_RANGE, (size, 2))
    ring = _Ring(num_qubits)
    states = [ring.ground_state(j1, j2) for j1, j2 in couplings]
    labels = cluster_phase(*couplings.T)
    return (states, labels, couplings) if return_couplings else (states, labels)


def _read_couplings(name: str, given: ArrayLike) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be real numbers, got {given!r}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {given!r}")
    return values.astype(np.float64)


class _Ring:
    """The Hamiltonian by parity: an ordered phase has one level in each, all but degenerate."""

    def __init__(self, num_qubits: int) -> None:
        self.num_qubits = whole_number("num_qubits", num_qubits, least=3, most=MAX_QUBITS)
        everything = np.arange(2**self.num_qubits, dtype=np.int32)
        self.sectors = [everything[np.bitwise_count(everything) % 2 == odd] for odd in (0, 1)]
        # Fixed, so that it settles signs and degenerate levels; generic, so that it meets them all.
        self.start = np.random.default_rng(0).standard_normal(len(everything) // 2)

    def ground_state(self, j1: float, j2: float) -> Statevector:
        even_energy, even_state = self._find_lowest_level(self.sectors[0], j1, j2)
        odd_energy, odd_state = self._find_lowest_level(self.sectors[1], j1, j2)
        is_odd = odd_energy < even_energy - _DEGENERATE * abs(even_energy)
        amplitudes = np.zeros(2**self.num_qubits, dtype=np.complex128)
        amplitudes[self.sectors[is_odd]] = odd_state if is_odd else even_state
        return Statevector(amplitudes)

    def _find_lowest_level(self, basis: _Basis, j1: float, j2: float) -> tuple[float, Floats]:
        from scipy.sparse.linalg import eigsh

        matrix = self._hamiltonian(basis, j1, j2)
        if len(basis) <= _MAX_DENSE_SIZE:
            energies, vectors = np.linalg.eigh(matrix.toarray())
        else:
            energies, vectors = eigsh(matrix, k=1, which="SA", v0=self.start, tol=1e-13)
        level = vectors[:, energies <= energies[0] + _DEGENERATE * abs(energies[0])]
        state = level @ (self.start @ level)
        return float(energies[0]), state / np.linalg.norm(state)

    def _hamiltonian(self, basis: _Basis, j1: float, j2: float) -> csr_array:
        from scipy.sparse import csr_array

        bits = 1 << np.arange(self.num_qubits, dtype=np.int32)
        z = np.where(basis[:, None] & bits, -1.0, 1.0)
        flips = np.concatenate([[0], bits | np.roll(bits, 1), np.roll(bits, -1) | np.roll(bits, 1)])
        entries = np.column_stack([z.sum(axis=1), np.full_like(z, j1), -j2 * z])
        # Parity fixes the lowest bit, so the other bits are the position inside the sector.
        columns = (basis[:, None] ^ flips.astype(np.int32)) >> 1
        starts = np.arange(len(basis) + 1, dtype=np.int32) * len(flips)
        return csr_array((entries.ravel(), columns.ravel(), starts), shape=(len(basis),) * 2)
