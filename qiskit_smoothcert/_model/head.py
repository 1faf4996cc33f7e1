"""The user's classical function from a draw's scores to its class scores.

`build_model` builds the `Head`, and `Model.class_scores` applies it above the engines. A function
cannot be hashed or saved, so it is known by its values on fixed *probes*. Votes are independent
only if it treats each row alone and always alike, which every call checks on some of the probes.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._notes import Note
from .._numbers import Floats
from .readout import MAX_CLASSES, ObservableReadout, Readout

HeadFunction: TypeAlias = Callable[[Floats], Any]

HEAD_NOTE = Note(
    "head",
    "A classical head chooses the class. It is identified only by its values on fixed probes.",
)

# Classifier files rest on these two, and on `_probe_scores`.
NUM_PROBES = 256  # The rows of scores by whose values a function is known.
_DIGITS = 12  # The decimal digits of a score that a head sees; double precision gets these right.

_PROBES_IN_A_BATCH = 16  # Go along with every call, to catch a function that has changed.
_MIN_ROUNDING = 1e-10  # Class scores this close are tied even in double precision.
_MAX_ROUNDING = 1e-4  # Half precision rounds more, and would tie scores that really differ.
_ROUNDOFFS_IN_A_TIE = 16  # A head's sums gather several roundoffs of its precision.
_TIES_IN_A_CHANGE = 100  # A head may round this much more when its batch or machine is another.

# Chunks are reduced on several threads, and a user's function need not be safe for that.
_call_lock = threading.RLock()


@dataclass(frozen=True, eq=False)
class Head:
    """Takes the readout's place in naming the classes, of which it may have another number."""

    function: HeadFunction | None
    """None in a file that has been read, until `given` has checked the user's function."""
    probes: Floats
    values: Floats
    """The class scores of the probes."""
    rounding: float
    """Class scores that differ by less than this share of their size are tied."""
    decimals: int

    exhaustive = True
    unreachable: ClassVar[tuple[int, ...]] = ()

    @classmethod
    def of(cls, function: object, readout: Readout) -> "Head":
        """Check the user's function, and record its values on the probes."""
        if not callable(function):
            raise TypeError(
                f"head must be a function from scores to class scores, got {function!r:.60}; for a "
                "scikit-learn model, pass head=model.predict_proba"
            )
        probes = _probe_scores(readout)
        values = _call_head(function, probes)
        roundoff = float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0
        rounding = max(_MIN_ROUNDING, _ROUNDOFFS_IN_A_TIE * roundoff)
        if rounding > _MAX_ROUNDING:
            raise ValueError(
                f"head must compute in single or double precision, but it returned {values.dtype}; "
                "convert its weights to float32"
            )
        head = replace(cls.recorded(values.astype(float), rounding, readout), function=function)
        head.check()
        return head

    @classmethod
    def recorded(cls, values: Floats, rounding: float, readout: Readout) -> "Head":
        """A head that is known by its values, and has no function yet."""
        return cls(None, _probe_scores(readout), values, rounding, _decimals(readout))

    def given(self, function: HeadFunction, readout: Readout) -> "Head | None":
        """This head with its function again, or None if that gives other values."""
        same = self.agrees(Head.of(function, readout).values, self.values)
        return replace(self, function=function) if same else None

    @property
    def num_classes(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def scale(self) -> float:
        """The usual size of a top class score."""
        return float(np.abs(self.values.max(axis=1)).mean())

    @cached_property
    def span(self) -> float:
        """The range of a difference of two class scores, as far as the probes show it."""
        return 2 * float(np.ptp(self.values, axis=1).max())

    @property
    def notes(self) -> list[Note]:
        margins = self.values - self.values[:, :1]
        if np.ptp(margins, axis=0).max() > self.rounding * self.scale:
            return []
        text = "The head ranks the classes alike for all scores that were tried."
        remedy = "check that it has been trained, and on scores of this circuit"
        return [Note("constant-head", text, remedy)]

    def describe(self) -> Iterator[object]:
        """What defines it, to 24 bits. In single precision, those can differ between machines."""
        _, exponent = np.frexp(np.abs(self.values).max())
        yield "head", self.values.shape, int(exponent), self.rounding
        yield np.rint(np.ldexp(self.values, 24 - exponent)).astype("<i8")

    def check(self) -> None:
        """Refuse a function that has changed, before any work is done or anything is saved."""
        self(self.probes[:0], slice(None, None, -1))
        self(self.probes[:0], slice(1, 3))

    def __call__(self, scores: Floats, probes: slice = slice(_PROBES_IN_A_BATCH)) -> Floats:
        """The class scores of rows of scores. Some of the `probes` go along with them.

        The scores are rounded first, so that one that is exactly on a threshold of the head, such
        as 0, reaches it as that number whatever rounding errors the engine has made.
        """
        if self.function is None:
            raise RuntimeError("the head of this classifier has not been given back to it")
        rows = np.concatenate([np.round(scores, self.decimals) + 0.0, self.probes[probes]])
        found = _call_head(self.function, rows).astype(float)
        if not self.agrees(found[len(scores) :], self.values[probes]):
            raise ValueError(
                "head must give a row the same class scores in any batch and at any time, but its "
                "values on fixed probes have changed; switch off dropout and batch statistics "
                "(module.eval() in PyTorch), return the scores in the precision that they were "
                "computed in, or if it has been trained since, build a new classifier"
            )
        return found[: len(scores)]

    def agrees(self, found: Floats, known: Floats) -> bool:
        """Whether class scores are the `known` ones, but for rounding."""
        slack = _TIES_IN_A_CHANGE * self.rounding * np.maximum(np.abs(known), self.scale)
        return found.shape == known.shape and bool((np.abs(found - known) <= slack).all())


def _call_head(function: HeadFunction, rows: Floats) -> NDArray[Any]:
    try:
        with _call_lock:
            found = np.array(np.asarray(function(rows.copy())))
    except Exception as error:
        error.add_note(
            f"head was called with a NumPy array of shape {rows.shape}, with a row for each draw. "
            "Wrap a PyTorch module as lambda s: module(torch.tensor(s).float()).detach()"
        )
        raise
    fits = found.ndim == 2 and len(found) == len(rows) and 2 <= found.shape[1] <= MAX_CLASSES
    if not fits or found.dtype.kind not in "biuf":
        raise ValueError(
            f"head must return real class scores of shape ({len(rows)}, classes), with 2 to "
            f"{MAX_CLASSES} classes, got {found.dtype} of shape {found.shape}; use predict_proba "
            "in place of predict, and turn a single logit z into np.column_stack([-z, z])"
        )
    finite = np.isfinite(found).all(axis=1)
    if not finite.all():
        row = finite.argmin()
        raise ValueError(
            f"head must return finite class scores for all that the readout can give, but it "
            f"returned {found[row]} for {rows[row]}; clip what goes into a logarithm or a root"
        )
    return found


def _decimals(readout: Readout) -> int:
    return _DIGITS - int(np.ceil(np.log10(readout.scale or 1.0)))


def _probe_scores(readout: Readout) -> Floats:
    """Scores that the readout could give, both near the middle of their range and near its ends."""
    data = hashlib.shake_256(b"head").digest(4 * NUM_PROBES * readout.num_classes)
    uniform = (np.frombuffer(data, "<u4").reshape(NUM_PROBES, -1) + 0.5) / 2**32
    kind = np.arange(NUM_PROBES)[:, None] % 4
    if isinstance(readout, ObservableReadout):
        constant = [o.coeffs[~(o.paulis.x | o.paulis.z).any(axis=1)] for o in readout.operators]
        middle = np.array([part.real.sum() for part in constant])
        reach = (readout.scales - np.abs(middle)) * np.array([1, 1, 0.4, 0.1])[kind]
        probes = middle + reach * (2 * uniform - 1)
    else:
        weights = (uniform / uniform.max(axis=1, keepdims=True)) ** np.array([1, 1, 2, 4])[kind]
        probes = weights / weights.sum(axis=1, keepdims=True)
    return np.asarray(np.round(probes, _decimals(readout)))


Voter: TypeAlias = Readout | Head
"""What names a model's classes: its head if it has one, and otherwise its readout."""
