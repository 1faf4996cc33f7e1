"""The settings of the optimizers, and the paper's sNES as a search that anything can drive.

All updates keep sigma within the same bounds, and anneal in the same way. `_updates.py` has the
steps that ``fit`` takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._model.noise import Noise
from .._numbers import Bools, Floats, one_of, real_number, whole_number

REWARD = 0.4
"""At robustness 1, the loss that is given up to make every sigma e times as large."""
MIN_SIGMA = 1e-4
MAX_GROWTH = 1.1
"""No sigma changes by more than this factor in one iteration."""
_ANNEALED_SHARE = 0.5


def bounded_step(old: Floats, new: Floats, max_sigma: float, units: Floats | float = 1.0) -> Floats:
    """Limit a step of sigma. One that starts outside the bounds may stay there, and 0 stays 0."""
    low = np.maximum(old / MAX_GROWTH, np.minimum(old, MIN_SIGMA * units))
    high = np.minimum(old * MAX_GROWTH, np.maximum(old, max_sigma * units))
    return np.minimum(np.maximum(new, low), high)


def annealing(progress: float) -> float:
    """The factor on the learning rates: 1 at first, then falling in a line to 0."""
    return min(1.0, max(0.0, 1 - progress) / _ANNEALED_SHARE)


def check_common_settings(settings: Any) -> None:
    """Check the fields that all optimizers have, and store them as plain Python values."""
    for name in ("eta_theta", "eta_sigma", "max_sigma"):
        value = real_number(name, getattr(settings, name), zero=name != "max_sigma")
        object.__setattr__(settings, name, value)
    for name in ("mirrored", "anneal"):
        if not isinstance(flag := getattr(settings, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, got {flag!r}")
        object.__setattr__(settings, name, bool(flag))


@dataclass(frozen=True, kw_only=True)
class SNES:
    """The settings of sNES, the default optimizer, which needs no gradients.

    In ``fit``, each input gets ``population`` draws ``theta + sigma * s`` of its own. Their losses
    estimate the slopes in theta and ln sigma, which Adam follows; see :doc:`/training`.

    The paper's update ranks draws that all inputs share by their fitness. With utilities ``u``
    that fall with the rank and sum to 0, it then sets::

        theta += eta_theta * sigma * sum(u * s)
        sigma *= exp(eta_sigma / 2 * sum(u * (s**2 - 1)))
        sigma += eta_r * (sigma if regularizer == "l2" else 1 / sigma)

    That is also the update where there are no inputs to tell apart: as the ``optimizer`` of a
    qiskit-machine-learning model, or driven through :meth:`start`.

    Args:
        population: The draws for each input in an iteration.
        eta_theta: The learning rate of theta, whose steps go with sigma.
        eta_sigma: The learning rate of sigma. At 0, with no ``eta_r``, sigma stays as it is.
        regularizer: What keeps sigma from collapsing: ``"l2"`` grows every sigma by the same
            factor, and ``"area"`` grows the smallest ones the most.
        eta_r: The regularizer's strength in the paper's update, which a number selects.
            ``robustness`` multiplies it. With ``None``, a larger sigma is worth a fixed loss.
        mirrored: Whether draws come in pairs ``s`` and ``-s``, which cancels noise.
        anneal: Whether the rates fall to 0 over the last part of a run of known length.
        max_sigma: No sigma grows past this, which ``fit`` takes in radians of the site's angle.
        update: ``"paper"`` for the paper's update in ``fit`` too, which takes every weight for an
            angle. Under ``"auto"``, a resumed fit keeps the update that it began with.
    """

    population: int = 32
    eta_theta: float = 2.0
    eta_sigma: float = 0.04
    regularizer: str = "area"
    eta_r: float | None = None
    mirrored: bool = True
    anneal: bool = True
    max_sigma: float = 1.0
    update: str = "auto"

    def __post_init__(self) -> None:
        check_common_settings(self)
        one_of("regularizer", self.regularizer, ("area", "l2"))
        one_of("update", self.update, ("auto", "paper"))
        population = whole_number("population", self.population, least=4, most=100_000)
        object.__setattr__(self, "population", population)
        if self.eta_r is not None:
            object.__setattr__(self, "eta_r", real_number("eta_r", self.eta_r, zero=True))
            object.__setattr__(self, "update", "paper")

    def start(
        self,
        theta: ArrayLike,
        sigma: ArrayLike = 0.1,
        *,
        frozen: ArrayLike = False,
        regularized: ArrayLike = True,
        robustness: float = 1.0,
    ) -> "SNESSearch":
        """Begin a search, to be driven by ``ask`` and ``tell``.

        Args:
            theta: The first weights.
            sigma: Their first standard deviations. A weight with 0 never moves.
            frozen: A mask of the weights that keep their value and still learn a sigma.
            regularized: A mask of the weights whose sigma the regularizer grows.
            robustness: A factor on the regularizer's strength.

        Returns:
            The running search.

        Raises:
            ValueError: If an argument is not finite, or has neither one value nor one a weight.
        """
        center = np.array(theta, dtype=np.float64)
        if center.ndim != 1 or not np.isfinite(center).all():
            raise ValueError(f"theta must be a flat array of finite numbers, got {theta!r}")
        scale = _for_each("sigma", sigma, len(center), np.float64)
        if not (np.isfinite(scale) & (scale >= 0)).all():
            raise ValueError(f"sigma must be finite and at least 0, got {sigma!r}")
        return SNESSearch(
            self,
            center,
            scale,
            _for_each("frozen", frozen, len(center), np.bool_),
            _for_each("regularized", regularized, len(center), np.bool_) & (scale > 0),
            real_number("robustness", robustness, zero=True),
        )

    def __call__(
        self,
        fun: Callable[[Floats], Any],
        x0: ArrayLike,
        jac: Any = None,
        bounds: Any = None,
        *,
        iterations: int = 100,
        sigma: ArrayLike = 0.1,
        robustness: float = 1.0,
        seed: Any = None,
    ) -> Any:
        """Minimize the mean of ``fun`` under Gaussian noise, as a Qiskit optimizer does.

        Set the keywords with ``functools.partial(SNES(), iterations=300, seed=0)``.

        Args:
            fun: The loss at one point.
            x0: The first point.
            jac: Not used.
            bounds: A ``(low, high)`` pair for each weight, with ``None`` for no limit. ``fun`` is
                called only inside them.
            iterations: How many to run; each calls ``fun`` ``population`` times.
            sigma: The first standard deviations.
            robustness: A factor on the regularizer's strength.
            seed: An integer or a NumPy ``Generator``.

        Returns:
            SciPy's ``OptimizeResult``, which Qiskit takes in place of its ``OptimizerResult``,
            with ``x``, ``fun``, ``nfev``, ``nit`` and the learned ``sigma``.
        """
        from scipy.optimize import OptimizeResult

        iterations = whole_number("iterations", iterations)
        search, rng = self.start(x0, sigma, robustness=robustness), np.random.default_rng(seed)
        low, high = _limits(bounds, len(search.theta))
        search.theta = np.clip(search.theta, low, high)
        for done in range(iterations):
            losses = [np.asarray(fun(x)).item() for x in np.clip(search.ask(rng), low, high)]
            search.tell(np.negative(losses), progress=done / iterations)
            search.theta = np.clip(search.theta, low, high)
        return OptimizeResult(
            x=search.theta,
            fun=np.asarray(fun(search.theta.copy())).item(),
            sigma=search.sigma,
            nfev=iterations * self.population + 1,
            nit=iterations,
        )


def _for_each(name: str, given: ArrayLike, count: int, dtype: type[Any]) -> Any:
    values = np.asarray(given, dtype=dtype)
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"{name} has shape {values.shape} but there are {count} weights; pass a scalar or "
            "one value for each"
        )
    return np.full(count, values, dtype=dtype)


def _limits(bounds: Any, count: int) -> tuple[Floats, Floats]:
    pairs = np.full((count, 2), np.nan) if bounds is None else np.array(bounds, dtype=np.float64)
    if pairs.shape != (count, 2) or (pairs[:, 0] > pairs[:, 1]).any():
        raise ValueError(f"bounds must be {count} pairs (low, high), got {bounds!r}")
    low, high = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs).T
    return low, high


@dataclass(eq=False)
class SNESSearch:
    """A running search, from :meth:`SNES.start`. It maximizes the fitness.

    Attributes:
        theta: The current weights.
        sigma: Their current standard deviations.
    """

    _settings: SNES
    theta: Floats
    sigma: Floats
    _frozen: Bools
    _regularized: Bools
    _robustness: float
    _draws: Floats | None = None
    _pull: Floats | None = None
    """The fitness that each ln sigma is worth, where an objective replaces the regularizer."""

    def ask(self, rng: np.random.Generator) -> Floats:
        """Draw the points to evaluate, one in each row.

        Args:
            rng: The source of the draws.

        Returns:
            ``population`` points, to be scored and passed to :meth:`tell` in this order.
        """
        settings = self._settings
        self._draws = Noise(self.sigma).normals(
            rng, settings.population, mirrored=settings.mirrored
        )
        return self.theta + self.sigma * self._draws

    def tell(self, fitness: ArrayLike, *, progress: float = 0.0) -> None:
        """Update theta and sigma.

        Args:
            fitness: One value for each point of the last :meth:`ask`; larger is better.
            progress: The share of the run that is over, from 0 to 1, for annealing.

        Raises:
            RuntimeError: If there was no :meth:`ask` before it.
            ValueError: If ``fitness`` is not one finite number for each point.
        """
        if self._draws is None:
            raise RuntimeError("there are no points to rank; call ask before each tell")
        values, draws, settings = np.asarray(fitness, np.float64), self._draws, self._settings
        if values.shape != (len(draws),) or not np.isfinite(values).all():
            raise ValueError(f"fitness must be {len(draws)} finite numbers, got {fitness!r}")
        rate = annealing(progress) if settings.anneal else 1.0
        utility = _utilities(values)
        step = rate * settings.eta_theta * self.sigma * (utility @ draws)
        sigma = self.sigma * np.exp(rate * settings.eta_sigma / 2 * (utility @ (draws**2 - 1)))
        if self._pull is not None:
            # Ranks hide how bad the worst draws are, and would let sigma grow past its best.
            # A scale that only searches keeps the ranks, which save it from collapsing.
            slope = (values - values.mean()) @ (draws**2 - 1) / len(values)
            worth = (slope + self._robustness * self._pull) * _worth(values, utility) / REWARD
            growth = np.exp(np.clip(rate * settings.eta_sigma / 2 * worth, -1, 1))
            sigma = np.where(self._regularized, self.sigma * growth, sigma)
        elif self._regularized.any():
            grown = sigma[self._regularized]
            growth = grown if settings.regularizer == "l2" else 1 / grown
            eta_r = settings.eta_r
            if eta_r is None:
                eta_r = settings.eta_sigma / 2 * _worth(values, utility) / np.sum(growth / grown)
            sigma[self._regularized] += rate * self._robustness * eta_r * growth
        self.theta = np.where(self._frozen, self.theta, self.theta + step)
        self.sigma = bounded_step(self.sigma, sigma, settings.max_sigma)
        self._draws = None


def _utilities(fitness: Floats) -> Floats:
    count = len(fitness)
    by_rank = np.maximum(0, np.log(count / 2 + 1) - np.log(np.arange(1, count + 1)))
    by_rank = by_rank / by_rank.sum() - 1 / count
    # Ties share their utility, so that the order of the draws cannot steer the search.
    _, level, sizes = np.unique(-fitness, return_inverse=True, return_counts=True)
    shared: Floats = np.add.reduceat(by_rank, np.cumsum(sizes) - sizes) / sizes
    return shared[level] if len(sizes) > 1 else np.zeros(count)


def _worth(fitness: Floats, utility: Floats) -> float:
    """`REWARD` in the units of the ranking, which has forgotten the scale of the fitness."""
    spread = max(float(fitness.std()), 1e-6)
    return REWARD * float(np.linalg.norm(utility) * np.sqrt(len(utility)) or 1) / spread


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """The settings of ``optimizer="gradient"``, which needs the built-in simulator.

    Adam lowers the mean loss under noise, less a reward for large sigma, with adjoint gradients
    for theta and for the logarithm of sigma.

    Args:
        draws: The draws for each input in an iteration. Every input has its own.
        eta_theta: The learning rate of theta, in radians of each weight's angle.
        eta_sigma: The learning rate of ln sigma. At 0, sigma stays as it is.
        mirrored: Whether draws come in pairs ``s`` and ``-s``, which cancels noise.
        anneal: Whether the rates fall to 0 over the last part of the run.
        max_sigma: No sigma grows past this, in radians of the site's angle.
    """

    draws: int = 2
    eta_theta: float = 0.2
    eta_sigma: float = 0.03
    mirrored: bool = True
    anneal: bool = True
    max_sigma: float = 1.0

    def __post_init__(self) -> None:
        check_common_settings(self)
        object.__setattr__(self, "draws", whole_number("draws", self.draws, most=100_000))
