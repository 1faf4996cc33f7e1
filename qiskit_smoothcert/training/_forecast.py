"""Counts the draws that a fit has yet to take, so that a long one says so before it starts.

`Fit` calls it once the checkpoint has been read.
"""

from .._forecast import Forecast
from .._streams import Purpose
from ._problem import VALIDATION_DRAWS, OptimizerState, TrainingProblem

_ADVICE = "lower iterations= or batch_size=, or keep what is done with checkpoint="
_DRAWS_A_GRADIENT = 3


def forecast_fit(problem: TrainingProblem, state: OptimizerState) -> Forecast:
    """Warn if the iterations after `state` are long, or refuse if the engine cannot run them."""
    data, options = problem.work.data, problem.options
    pace = problem.runner.pace(data[Purpose.TRAINING][0].states)
    if pace and pace.seconds and problem.work.differentiated:
        pace = pace._replace(seconds=pace.seconds * _DRAWS_A_GRADIENT)
    # Not the first iteration, which may try more draws than the others.
    _, chunks = problem.round(Purpose.TRAINING, state._replace(iteration=1))
    each = float(sum(len(chunk.inputs) * (chunk.stop - chunk.start) for chunk in chunks))
    if Purpose.VALIDATION in data:
        each += len(data[Purpose.VALIDATION][0]) * VALIDATION_DRAWS / problem.check_every
    most = round(each * (problem.iterations - state.iteration))
    may_stop = options.patience or options.callback or options.budget
    forecast = Forecast(pace, _ADVICE)
    # Few fits stop very early, so half of the draws count as certain.
    forecast.expect(most // 2 if may_stop else most, most)
    return forecast


def seconds_to_go(problem: TrainingProblem, state: OptimizerState) -> tuple[float, float]:
    """The least and the most estimated QPU seconds of the iterations after `state`."""
    left, most = problem.iterations - state.iteration, 0.0
    for purpose in problem.work.data:
        times = left if purpose == Purpose.TRAINING else -(-left // problem.check_every)
        batches = map(problem.work.batch, problem.round(purpose, state)[1])
        costs = filter(None, map(problem.runner.engine.cost, batches))
        most += times * sum(cost.seconds for cost in costs)
    return 0.0 if problem.options.patience or problem.options.callback else most, most
