"""Writes blocks and a readout as a program for the kernel.

A term is read as soon as its last qubit has left, since the later channels keep the trace. So a sum
of local terms takes one pass. The bounds in `LoweredNoisyModel` must hold for what is written here,
since votes and bands rest on them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...._numbers import Bools, Floats, Ints
from .. import arrays
from ..angles import Affine, angle_arrays
from ..arrays import FRESH_QUBIT, NoisyProgram, subset_sums
from ..batches import ROUNDOFF
from ..gates import UnsupportedError
from .blocks import (
    MAX_GAIN,
    MAX_LIVE_QUBITS,
    NEGLIGIBLE,
    Chain,
    NoisyBlock,
    Pair,
    Pass,
    fuse,
    plan_passes,
)
from .channels import Operation, Transfer
from .readout import TRACE, Terms

_MAX_NUMBERS = 3 * 4**MAX_LIVE_QUBITS  # In all states together, with room for a step to copy one.
_NO_GATES = Chain()


class TooManyLiveQubitsError(UnsupportedError):
    """No other readout of the same qubits would help."""

    remedy = "use fewer layers of two-qubit gates, and only between neighbours"


class LoweredNoisyModel(NamedTuple):
    """A program, with its cost and its rounding error."""

    program: NoisyProgram
    live: tuple[int, ...]
    """The qubits that remain at the end, lowest stride first."""
    end: int
    """Where their state begins."""
    width: int
    """The most qubits that are live in one state."""
    multiply_adds: int
    """Those of one pass through the steps."""
    building: int
    """The multiply-adds for a draw's matrices, which all its shots share."""
    term_error: float
    """A worst-case bound on how far single precision moves any one term.

    Carried back through the later channels, a term is an observable of norm 1 at most. So an error
    in a state moves it by no more than that error's Euclidean length, and the state's own length
    is at most the square root of its dimension. In roundoffs:

    * a merge errs by 1 of that length, a pair by 30, and a retirement by 60 of what remains;
    * a sparse matrix errs by one for each entry in a row, times its gain;
    * each link of a chain puts 22 on each of 4 columns of 3 entries, and a term moves by no more
      than the sum of the entries' errors.

    Outside its light cone, only merges move a term: other steps multiply its numbers by exactly 1.
    """
    error: float
    """The bound that follows for a score, or a difference of two."""


def lower(
    operations: list[Operation], terms: Terms, given: Sequence[int] = ()
) -> LoweredNoisyModel:
    """Lower the terms' expectations, for a state that starts on the `given` qubits."""
    return _lower(operations, _Writer(terms, given))


def lower_shots(
    operations: list[Operation], signs: dict[int, Floats], given: Sequence[int] = ()
) -> LoweredNoisyModel:
    """Lower a shot that has a bit for each of these qubits, whose signs have these weights."""
    return _lower(operations, _Writer(_one_term(signs), given, measures=True))


def lower_state(
    operations: list[Operation], kept: Sequence[int], given: Sequence[int]
) -> LoweredNoisyModel:
    """Lower gates without angles, for the state that they leave on the `kept` qubits."""
    return _lower(operations, _Writer(_one_term(dict.fromkeys(kept, TRACE)), given, kept=kept))


def _one_term(signs: dict[int, Floats]) -> Terms:
    weights = {qubit: np.array([TRACE, sign]) for qubit, sign in signs.items()}
    return Terms(dict.fromkeys(signs, np.ones(1, np.int64)), weights, np.zeros((1, 1)), np.zeros(1))


def _lower(operations: list[Operation], writer: "_Writer") -> LoweredNoisyModel:
    blocks, chains = fuse(operations)
    passes = plan_passes(blocks, writer.terms.choices, len(writer.terms.coefficients), writer.given)
    if (width := max(each.width for each in passes)) > MAX_LIVE_QUBITS:
        raise TooManyLiveQubitsError(
            f"it needs {width} live qubits at a time and the limit is {MAX_LIVE_QUBITS}"
        )
    for each in passes:
        writer.write(each, chains)
    return writer.lowered()


@dataclass(eq=False)
class _State:
    """The state of some qubits that gates have joined."""

    at: int
    live: list[int]
    """Lowest stride first."""
    held: Ints
    """For each term, how many of its qubits have left this state."""
    branch_of: Ints
    """For each term that is still to be read, the branch that has its weights on those qubits."""
    branches: int = 1

    @property
    def branch_size(self) -> int:
        return 1 << 2 * len(self.live)

    @property
    def size(self) -> int:
        return self.branches * self.branch_size

    @property
    def length(self) -> float:
        """A bound on the Euclidean length of a branch."""
        return math.sqrt(2) ** len(self.live)


class _Writer:
    def __init__(
        self,
        terms: Terms,
        given: Sequence[int],
        *,
        kept: Sequence[int] = (),
        measures: bool = False,
    ) -> None:
        self.terms, self.given, self._kept, self._measures = terms, given, kept, measures
        self._zeros = np.zeros(len(terms.coefficients), np.int64)
        self._weights = sum((choice > 0 for choice in terms.choices.values()), self._zeros)
        self._unread = self._zeros > 0
        self._state_of: dict[int, _State] = {}
        self._in_memory: list[_State] = []
        self._final = self._fresh()
        self._steps: list[tuple[int, ...]] = []
        self._chains: list[tuple[int, int, int]] = []
        self._chain_numbers: dict[Chain, int] = {}
        self._angles: dict[Affine, int] = {}
        self._turns: list[int] = []
        self._numbers: list[float] = []
        self._places: list[int] = []
        self._entries = [np.empty(0, arrays.ENTRY)]
        self._num_entries = 0
        self._size = len(FRESH_QUBIT) + (4 ** len(given) if given else 0)
        self._width, self._multiply_adds, self._building = len(given), 0, 0
        self._roundoffs = np.zeros(len(self._zeros))
        """For each term."""
        self._merge_roundoffs = 1 + math.sqrt(2) ** len(given)
        self._block_roundoffs: list[float] = []
        self._past: dict[int, int] = defaultdict(int)
        """For each qubit, the blocks that it depends on, as a bit set."""

    def write(self, one: Pass, chains: dict[int, Chain]) -> None:
        self._unread = np.isin(np.arange(len(self._zeros)), one.terms)
        self._block_roundoffs, self._past = [], defaultdict(int)
        self._state_of, self._in_memory, self._final = {}, [], self._fresh()
        if self.given:
            start = _State(len(FRESH_QUBIT), list(self.given), self._zeros, self._zeros)
            self._state_of, self._in_memory = dict.fromkeys(self.given, start), [start]
        last = {qubit: block for block in one.blocks for qubit in block.qubits}
        read = {qubit for qubit, choice in self.terms.choices.items() if choice[one.terms].any()}
        for qubit in sorted({*self.given, *read} - {*last, *self._kept}):
            self._retire(qubit, chains[qubit])
        for block in one.blocks:
            self._add(block)
            for qubit in block.qubits:
                if last[qubit] is block and qubit not in self._kept:
                    self._retire(qubit, chains[qubit])
        for qubit in self._kept:
            if qubit not in self._final.live:
                self._final = self._merge(self._final, self._state(qubit))
            (matrix,) = chains[qubit].matrices
            self._add(Transfer((qubit,), matrix))
        by_cones = sum((self.terms.choices[q] > 0) * self._past_roundoffs(q) for q in read)
        self._roundoffs[one.terms] += np.minimum(
            self._zeros + by_cones, sum(self._block_roundoffs)
        )[one.terms]

    def _fresh(self, *qubit: int) -> _State:
        """A qubit in the state 0, or no qubit at all. Steps only read it."""
        return _State(0, [*qubit], self._zeros, self._zeros)

    def _state(self, qubit: int) -> _State:
        return self._state_of.get(qubit) or self._fresh(qubit)

    def _add(self, block: NoisyBlock) -> None:
        state = self._state(block.qubits[0])
        for qubit in block.qubits:
            if qubit not in state.live:
                state = self._merge(state, self._state(qubit))
        strides = [4 ** state.live.index(qubit) for qubit in block.qubits]
        offsets = subset_sums([stride << bit for stride in strides for bit in range(2)])
        matrix = block.matrix.copy()
        matrix[0] = np.arange(len(matrix)) == 0  # It keeps the trace, also in the last digit.
        where = {"at": state.at, "size": state.size}
        if isinstance(block, Pair):
            targets = np.abs(matrix).argmax(axis=0)
            self._step(
                arrays.PAIR,
                matrix[targets, range(16)],
                offsets[targets],
                a=strides[0],
                b=strides[1],
                chain_a=self._chain(block.chains[0]),
                chain_b=self._chain(block.chains[1]),
                angle=-1 if block.angle is None else self._angle(block.angle),
                **where,
            )
            work, roundoffs = 7, 30 * state.length + sum(map(_chain_roundoffs, block.chains))
        else:
            present = np.abs(matrix) > NEGLIGIBLE
            entries = np.argwhere(present)
            fields = {"count": len(entries), "a": 3 * sum(strides), "b": len(offsets), **where}
            self._step(arrays.SPARSE, matrix[present], [*offsets, *entries.ravel()], **fields)
            work = 4 + 3 * len(entries) // len(offsets)
            gain = np.linalg.norm(np.abs(matrix), 2)
            roundoffs = gain * (1 + present.sum(axis=1).max()) * state.length
        self._multiply_adds += work * state.size
        past = 1 << len(self._block_roundoffs)
        for qubit in block.qubits:
            past |= self._past[qubit]
        self._past.update(dict.fromkeys(block.qubits, past))
        self._block_roundoffs.append(roundoffs)

    def _merge(self, first: _State, second: _State) -> _State:
        high, low = sorted((first, second), key=lambda state: len(state.live))

        def write(keys: Ints, at: int, size: int) -> None:
            lows, highs = np.divmod(keys, high.branches)
            sources = [low.at + lows * low.branch_size, high.at + highs * high.branch_size]
            a, b = (low.branch_size, high.branch_size) if size > 1 else (1, 1)
            places = np.column_stack(sources).ravel()
            self._step(arrays.MERGE, [], places, at=at, count=len(keys), a=a, b=b)
            self._multiply_adds += 2 * len(keys) * size

        keys = low.branch_of * high.branches + high.branch_of
        state = self._replace([low, high], low.live + high.live, low.held + high.held, keys, write)
        self._merge_roundoffs += state.length
        return state

    def _retire(self, qubit: int, chain: Chain) -> None:
        old = self._state(qubit)
        choices = self.terms.choices.get(qubit, self._zeros) * self._unread
        weights = self.terms.weights.get(qubit, TRACE[None])
        is_read = bool(choices.any())
        kind = arrays.MEASURE if is_read and self._measures else arrays.RETIRE
        fields = {
            "a": 4 ** old.live.index(qubit),
            "b": list(self.terms.choices).index(qubit) if kind == arrays.MEASURE else 0,
            "chain_a": self._chain(chain if is_read else _NO_GATES),
        }

        def write(keys: Ints, at: int, size: int) -> None:
            parents, rows = np.divmod(keys, len(weights))
            sources = old.at + parents * old.branch_size
            numbers = weights[rows].ravel()
            self._step(kind, numbers, sources, at=at, size=size, count=len(keys), **fields)
            self._multiply_adds += 8 * len(keys) * size + (100 if kind == arrays.MEASURE else 0)

        live = [other for other in old.live if other != qubit]
        held = old.held if self._measures else old.held + (choices > 0)
        state = self._replace([old], live, held, old.branch_of * len(weights) + choices, write)
        if is_read:
            self._roundoffs[choices > 0] += 60 * state.length + _chain_roundoffs(chain)
        if live:
            return
        if held[self._unread].any():  # Some terms go on in other states.
            self._final = self._merge(self._final, state)
        else:
            self._in_memory.remove(state)

    def _past_roundoffs(self, qubit: int) -> float:
        """Those of the blocks in the qubit's light cone."""
        count = len(self._block_roundoffs)
        packed = np.frombuffer(self._past[qubit].to_bytes(count // 8 + 1, "little"), np.uint8)
        return float(np.unpackbits(packed, count=count, bitorder="little") @ self._block_roundoffs)

    def _replace(
        self,
        sources: list[_State],
        live: list[int],
        held: Ints,
        keys: Ints,
        write: Callable[[Ints, int, int], None],
    ) -> _State:
        """Make a new state, with a branch for each key, and read the terms that it completes.

        `write` adds the step for some keys, given its place and how much of each branch is wanted.
        """

        def add_state(terms: Bools, qubits: list[int]) -> _State:
            distinct, branch_of = np.unique(keys[terms]), self._zeros.copy()
            branch_of[terms] = np.searchsorted(distinct, keys[terms])
            state = _State(0, qubits, held, branch_of, len(distinct))
            state.at = self._find_room(state.size)
            if state.branches:
                write(distinct, state.at, state.branch_size)
            return state

        complete = self._unread & (held == self._weights) & (held > 0)
        if complete.any():
            self._unread = self._unread & ~complete
            self._read(add_state(complete, []), np.flatnonzero(complete))
        state = add_state(self._unread, live)
        self._in_memory = [*(each for each in self._in_memory if each not in sources), state]
        self._state_of.update(dict.fromkeys(live, state))
        self._width = max(self._width, len(live))
        return state

    def _read(self, state: _State, terms: Ints) -> None:
        coefficients = self.terms.coefficients[terms]
        rows, labels = np.nonzero(coefficients)
        entries = np.empty(len(rows), arrays.ENTRY)
        entries["term"], entries["label"] = state.at + state.branch_of[terms[rows]], labels
        entries["coefficient"] = coefficients[rows, labels]
        self._step(arrays.READ, [], [], a=self._num_entries, count=len(entries))
        self._entries.append(entries)
        self._num_entries += len(entries)
        self._multiply_adds += 6 * len(rows)

    def _find_room(self, size: int) -> int:
        at = len(FRESH_QUBIT)
        for state in sorted(self._in_memory, key=lambda state: state.at):
            if state.at - at >= size:
                break
            at = max(at, state.at + state.size)
        if size > 4**MAX_LIVE_QUBITS or at + size > _MAX_NUMBERS:
            raise UnsupportedError(
                f"its live qubits and the parities that it reads take more memory than the limit "
                f"of {MAX_LIVE_QUBITS} live qubits"
            )
        self._size = max(self._size, at + size)
        return at

    def _step(self, kind: int, numbers: Any, places: Any, **fields: int) -> None:
        fields.update(kind=kind, numbers=len(self._numbers), places=len(self._places))
        self._steps.append(tuple(fields.get(name, 0) for name in arrays.NOISY_STEP.names or ()))
        self._numbers.extend(numbers)
        self._places.extend(places)

    def _chain(self, chain: Chain) -> int:
        if chain not in self._chain_numbers:
            self._chain_numbers[chain], begin = len(self._chains), len(self._turns)
            self._turns += map(self._angle, chain.angles)
            self._chains.append((begin, len(self._turns), len(self._numbers)))
            self._numbers += np.array(chain.matrices)[:, 1:].ravel().tolist()
            self._building += 24 + 120 * len(chain.angles)
        return self._chain_numbers[chain]

    def _angle(self, angle: Affine) -> int:
        return self._angles.setdefault(angle, len(self._angles))

    def lowered(self) -> LoweredNoisyModel:
        angles, terms = angle_arrays(self._angles)
        program = NoisyProgram(
            angles=angles,
            terms=terms,
            chains=np.array(self._chains, arrays.CHAIN),
            turns=np.array(self._turns, np.int64),
            steps=np.array(self._steps, arrays.NOISY_STEP),
            numbers=np.array(self._numbers, float),
            places=np.array(self._places, np.int64),
            entries=np.concatenate(self._entries, dtype=arrays.ENTRY),
            constants=self.terms.constants,
            size=self._size,
        )
        errors = np.expm1(ROUNDOFF * MAX_GAIN * (self._roundoffs + self._merge_roundoffs))
        return LoweredNoisyModel(
            program,
            tuple(self._final.live),
            self._final.at,
            self._width,
            self._multiply_adds,
            self._building,
            term_error=float(errors.max(initial=0)),
            error=2 * float((errors @ np.abs(self.terms.coefficients)).max(initial=0)),
        )


def _chain_roundoffs(chain: Chain) -> float:
    return 22 * 4 * math.sqrt(3) * len(chain.matrices)
