"""All that defines a statistical procedure, and the combinations that are sound."""

import math
from dataclasses import dataclass
from itertools import pairwise

from .._numbers import one_of, real_number, whole_number

FIXED_METHODS = ("clopper-pearson", "randomized-clopper-pearson")
METHODS = (*FIXED_METHODS, "union-bound", "betting", "spending")
MAX_TRIALS = 10**9  # Counts, and their products with a look or a grid, stay exact.
MAX_SPENDING_TRIALS = 10**8  # Exact thresholds follow every count that has any mass.
MAX_LOOKS = 256  # More than any schedule has; it bounds the work that a saved procedure can ask.
_MAX_CLASSES = 1 << 20  # Likewise, it bounds the size of a tally.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A procedure's definition. No instance exists that would be unsound.

    Attributes:
        method: One of `METHODS`.
        alpha: The most that the probability of a false certificate can be, for each input.
        num_classes: How many classes there are.
        num_samples: The most draws that an input takes.
        target_radius: The radius to decide, if any.
        precision: The width of the radius's interval at which to stop, if any.
        predicting: Whether to stop as soon as any radius is certified.
        bound: "binary" takes all that is not the top class for its rival; "multiclass" bounds
            the rivals too.
        rule: "votes" for the most probable vote, "mean" for the largest mean score.
        exhaustive: Whether every draw votes for some class.
        pessimistic: Whether a draw without a vote is spoiled, and so counts for every rival.
        looks: The cumulative draws at which the evidence is examined.
        shares: Each look's share of alpha, for "union-bound" and "spending".
        give_up_from: For "spending", the draws from which an input may be given up.
        give_up_below: It is given up once its probability appears to be below this.
        give_up_level: The level of that test.
        grid: For the "mean" rule, scores are rounded to multiples of ``1 / grid``.
        num_bets: For the "mean" rule, how many bets its bound averages.
    """

    method: str
    alpha: float
    num_classes: int
    num_samples: int
    target_radius: float | None
    precision: float | None
    predicting: bool
    bound: str
    rule: str
    exhaustive: bool
    looks: tuple[int, ...]
    shares: tuple[float, ...] = ()
    give_up_from: int | None = None
    give_up_below: float | None = None
    give_up_level: float | None = None
    grid: int | None = None
    num_bets: int | None = None
    pessimistic: bool = False

    def __post_init__(self) -> None:
        self._check_request()
        self._check_combination()
        self._check_looks()
        self._check_constants()

    def _store(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_request(self) -> None:
        one_of("method", self.method, METHODS)
        one_of("bound", self.bound, ("binary", "multiclass"))
        one_of("rule", self.rule, ("votes", "mean"))
        self._store("alpha", checked_alpha(self.alpha))
        classes = whole_number("num_classes", self.num_classes, least=2, most=_MAX_CLASSES)
        self._store("num_classes", classes)
        self._store("num_samples", whole_number("num_samples", self.num_samples, most=MAX_TRIALS))
        if self.target_radius is not None:
            # At 8 the probability to be shown is within rounding of 1.
            self._store("target_radius", real_number("target_radius", self.target_radius, below=8))
        if self.precision is not None:
            self._store("precision", real_number("precision", self.precision))
        for name in ("predicting", "exhaustive", "pessimistic"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")

    def _check_combination(self) -> None:
        goals = (self.target_radius is not None) + (self.precision is not None) + self.predicting
        if goals > 1:
            raise ValueError(
                f"only one reason to stop can be given, got target_radius={self.target_radius} "
                f"and precision={self.precision}; leave one out"
            )
        if self.rule == "mean" and self.method != "betting":
            raise ValueError(
                f"method={self.method!r} bounds counts of votes, not mean scores; "
                "with rule='mean' leave method out or pass method='betting'"
            )
        if self.pessimistic and (self.exhaustive or self.rule != "votes"):
            raise ValueError("pessimistic votes may be spoiled, and have no mean scores")
        if self.method in FIXED_METHODS and goals:
            raise ValueError(
                f"method={self.method!r} holds only for a number of draws fixed beforehand, so "
                "stopping early at a target_radius or a precision would be unsound; leave method "
                "out, or pass method='betting'"
            )
        if self.method == "spending":
            self._check_spending()

    def _check_spending(self) -> None:
        if self.target_radius is None:
            raise ValueError(
                "method='spending' decides one radius and so needs target_radius; pass it, or "
                "use method='betting' to stop at a precision"
            )
        if self.bound != "binary":
            raise ValueError(
                "method='spending' has no multiclass bound; pass method='betting', or leave "
                "bound out"
            )
        if self.num_samples > MAX_SPENDING_TRIALS:
            raise ValueError(
                f"num_samples must be at most {MAX_SPENDING_TRIALS:,} for method='spending', got "
                f"{self.num_samples:,}; lower it, or pass method='betting'"
            )

    def _check_looks(self) -> None:
        self._store("looks", checked_looks(self.looks))
        if self.looks[-1] != self.num_samples:
            raise ValueError(
                f"looks must end at num_samples={self.num_samples}, got {self.looks[-1]}"
            )
        if self.method in FIXED_METHODS and len(self.looks) > 1:
            raise ValueError(
                f"method={self.method!r} is sound for one look only, got {len(self.looks)} looks"
            )
        needed = len(self.looks) if self.method in ("union-bound", "spending") else 0
        if len(self.shares) != needed:
            raise ValueError(f"shares must have {needed} entries, got {len(self.shares)}")
        self._store("shares", tuple(real_number("each share", share) for share in self.shares))
        if math.fsum(self.shares) > 1 + 1e-12 or min(self.shares, default=1) < 1e-12:
            raise ValueError(
                f"shares must be at least 1e-12 each and sum to at most 1, got {self.shares}"
            )

    def _check_constants(self) -> None:
        if self.method == "spending":
            self._store("give_up_from", whole_number("give_up_from", self.give_up_from))
            below = real_number("give_up_below", self.give_up_below, below=1)
            if below < 0.5:
                raise ValueError(f"give_up_below must be at least 0.5, got {below}")
            self._store("give_up_level", checked_alpha(self.give_up_level, "give_up_level"))
        elif (self.give_up_from, self.give_up_below, self.give_up_level) != (None, None, None):
            raise ValueError(
                f"only method='spending' gives up, got method={self.method!r} with give_up_from, "
                "give_up_below or give_up_level"
            )
        if self.rule == "mean":
            self._store("grid", whole_number("grid", self.grid, most=1024))
            self._store("num_bets", whole_number("num_bets", self.num_bets, most=64))
        elif (self.grid, self.num_bets) != (None, None):
            raise ValueError(f"only rule='mean' has a grid and num_bets, got rule={self.rule!r}")


def checked_alpha(value: object, name: str = "alpha") -> float:
    """Return `value` if it can be the error probability of a certificate."""
    alpha = real_number(name, value, below=1)
    if not 1e-30 <= alpha <= 0.5:
        raise ValueError(
            f"{name} is the probability of an error and must be from 1e-30 to 0.5, got {value!r}; "
            "for 99.9% confidence pass 0.001"
        )
    return alpha


def checked_looks(looks: tuple[object, ...]) -> tuple[int, ...]:
    """Return `looks` if they are increasing numbers of draws."""
    if not 1 <= len(looks) <= MAX_LOOKS:
        raise ValueError(f"there must be 1 to {MAX_LOOKS} looks, got {len(looks)}")
    numbers = tuple(whole_number("each look", look, most=MAX_TRIALS) for look in looks)
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        raise ValueError(f"looks count all draws so far and must increase, got {numbers}")
    return numbers
