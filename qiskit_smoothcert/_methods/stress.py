"""An empirical check: inject angle errors and compare the bare and the smoothed circuit."""

from dataclasses import dataclass, replace

import numpy as np

from .._engines.select import Runner, bare_runner
from .._execution.execute import Controls, execute
from .._execution.streams import Purpose, stream
from .._model.noise import Noise
from .._model.pubs import InputTable
from .._model.sites import shown_kinds, unit_of
from .._numbers import Floats, Ints
from ..stats._procedure import Procedure
from .sampling import Sampling
from .statistic import Votes

_ERRORS = 99  # Apart from the keys that the draws use.


@dataclass(frozen=True, eq=False, repr=False)
class StressTest:
    """Accuracy on simulated faulty devices. It is a measurement, not a certificate.

    The intervals are over the injected errors, for the inputs that were given and no others.

    Attributes:
        bare: The accuracy of one vote without smoothing, on each device.
        smoothed: The accuracy of the smoothed classifier on the same devices.
        errors: Each device's error at each site, in radians or in a feature's own unit; on an
            amplitude, the logarithm of its factor.
    """

    bare: Floats
    smoothed: Floats
    errors: Floats
    _num_inputs: int | None = None
    _unit: str = "rad"

    @property
    def bare_interval(self) -> tuple[float, float]:
        """A 95% Student interval for the mean of `bare`."""
        return _interval(self.bare)

    @property
    def smoothed_interval(self) -> tuple[float, float]:
        """A 95% Student interval for the mean of `smoothed`."""
        return _interval(self.smoothed)

    def __repr__(self) -> str:
        def summary(accuracy: Floats) -> str:
            return "{:.1%} ({:.1%} to {:.1%})".format(accuracy.mean(), *_interval(accuracy))

        inputs = {None: "these inputs", 1: "this input"}.get(
            self._num_inputs, f"these {self._num_inputs} inputs"
        )
        return (
            f"Accuracy over {len(self.bare)} injected errors, with 95% intervals for {inputs} "
            f"only: bare {summary(self.bare)}, smoothed {summary(self.smoothed)}"
        )


def _interval(accuracy: Floats) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = stdtrit(len(accuracy) - 1, 0.975) * accuracy.std(ddof=1) / np.sqrt(len(accuracy))
    return float(max(accuracy.mean() - half, 0)), float(min(accuracy.mean() + half, 1))


def stress_test(
    runner: Runner,
    table: InputTable,
    targets: Ints,
    tau: Floats,
    *,
    trials: int,
    prediction: Procedure,
    controls: Controls,
) -> StressTest:
    """Draw one fixed Gaussian error for each trial, and classify every input under it."""
    if runner.billed:
        raise ValueError(
            "a stress test takes many predictions and has no budget or journal, so it is not run "
            "on a paid service; use clf.with_options(sampler=None), or a fake backend"
        )
    size, seed = len(table), controls.seed
    errors = Noise(tau).draw(stream(seed.value, Purpose.INJECTION, _ERRORS), trials)
    faulty = table.take(np.tile(np.arange(size), trials))
    faulty = replace(faulty, error=np.repeat(errors, size, axis=0))
    one_vote = Procedure.for_prediction(
        num_classes=prediction.num_classes,
        num_samples=1,
        alpha=prediction.alpha,
        exhaustive=prediction.exhaustive,
    )

    def accuracy(on: Runner, devices: InputTable, procedure: Procedure) -> Floats:
        task = Sampling(on, devices, Votes(on.model, procedure), Purpose.INJECTION, seed.value)
        decision = execute(task, controls).result
        labels = np.where(decision.counts.any(axis=1), decision.label, -1)
        return np.asarray((labels.reshape(trials, size) == targets).mean(axis=1))

    plain, unsmoothed = runner, faulty.without_noise()
    if runner.model.error_model.calibrated:
        # The user's gate runs once, and errs as one pulse does.
        plain, each_gate = bare_runner(runner), faulty.error / runner.model.site_gates
        unsmoothed = replace(unsmoothed, model=plain.model, error=each_gate)
    bare = accuracy(plain, unsmoothed, one_vote)
    return StressTest(
        bare,
        accuracy(runner, faulty, prediction),
        errors,
        size,
        ", or ".join(
            sorted(
                set(map(unit_of, shown_kinds(runner.model.site_kinds, runner.model.scaled_gates))),
                reverse=True,
            )
        ),
    )
