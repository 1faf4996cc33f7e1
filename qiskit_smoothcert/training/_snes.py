"""Separable natural evolution strategies for weights and their noise scales, in NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Bools, Floats
from .._checks import one_of, real_number, whole_number
from .._model.noise import Noise
from ._steps import REWARD, annealing, bounded_step, check_common_settings


@dataclass(frozen=True, kw_only=True)
class SNES:
    """The settings of sNES, the default optimizer, which needs no gradients.

    Each iteration ranks ``population`` draws ``theta + sigma * s`` by their fitness. With
    utilities ``u`` that fall with the rank and sum to 0, it then sets::

        theta += eta_theta * sigma * sum(u * s)
        sigma *= exp(eta_sigma / 2 * sum(u * (s**2 - 1)))
        sigma += eta_r * (sigma if regularizer == "l2" else 1 / sigma)

    Pass it as ``fit(optimizer=SNES(...))``, as the ``optimizer`` of a qiskit-machine-learning
    model, or drive it yourself through :meth:`start`.

    Args:
        population: The draws in an iteration.
        eta_theta: The learning rate of theta.
        eta_sigma: The learning rate of sigma. At 0, with no ``eta_r``, sigma stays as it is.
        regularizer: What keeps sigma from collapsing: ``"l2"`` grows every sigma by the same
            factor, and ``"area"`` grows the smallest ones the most.
        eta_r: The regularizer's strength, which ``robustness`` multiplies. ``None`` sets it in
            each iteration so that a larger sigma is worth a fixed amount of fitness.
        mirrored: Whether draws come in pairs ``s`` and ``-s``, which cancels noise.
        anneal: Whether the rates fall to 0 over the last part of a run of known length.
        max_sigma: No sigma grows past this.
    """

    population: int = 32
    eta_theta: float = 2.0
    eta_sigma: float = 0.04
    regularizer: str = "area"
    eta_r: float | None = None
    mirrored: bool = True
    anneal: bool = True
    max_sigma: float = 1.0

    def __post_init__(self) -> None:
        check_common_settings(self)
        one_of("regularizer", self.regularizer, ("area", "l2"))
        population = whole_number("population", self.population, least=4, most=100_000)
        object.__setattr__(self, "population", population)
        if self.eta_r is not None:
            object.__setattr__(self, "eta_r", real_number("eta_r", self.eta_r, zero=True))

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
        """Draw the points to evaluate, one in each row."""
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
