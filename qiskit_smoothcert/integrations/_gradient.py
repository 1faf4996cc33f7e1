"""`SmoothedGradient`, which speaks the gradient interface of qiskit-machine-learning.

That interface is also the one of qiskit-algorithms. Neither package is imported: their networks and
solvers only call ``run``, and read ``gradients`` from the result.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BasePrimitiveJob
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable
from qiskit.quantum_info.operators.base_operator import BaseOperator

from .._estimator import SmoothedEstimator
from .._execution.execute import Controls
from .._execution.job import Job
from .._methods.median_slopes import MedianSlopes, check_price, rounds_of_a_call
from .._numbers import Floats, Ints, real_array, real_number
from .._sampler import SmoothedSampler
from ._sampler_slopes import Asked, sampler_slopes

_Wanted: TypeAlias = Sequence[Sequence[Parameter] | None] | None


@dataclass(frozen=True)
class GradientResult:
    gradients: list[Any]
    metadata: list[dict[str, Any]]


class SmoothedGradient:
    """The slopes of a smoothed primitive's results, under the noise that the primitive has.

    Pass it as the ``gradient`` of an ``EstimatorQNN``, a ``SamplerQNN`` or a ``VQE``. For a
    :class:`.SmoothedEstimator` it gives the slope of ``evs``, and for a :class:`.SmoothedSampler`
    that of each outcome's probability. Weights may be shared, scaled or controlled. With shots,
    they must enter the angles linearly, and the slopes are estimates.

    Args:
        primitive: A :class:`.SmoothedEstimator` or a :class:`.SmoothedSampler`.
        budget: The most QPU seconds that one call may use on a device. By default
            that is a sampler's own budget, or else 60 on a paid one.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> from qiskit_smoothcert import SmoothedEstimator
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(2 * Parameter("t"), 0)
        >>> gradient = SmoothedGradient(SmoothedEstimator(0.01, seed=0))
        >>> print(gradient.run([circuit], ["Z"], [[0.5]]).result().gradients[0].round(2))
        [-1.68]
    """

    def __init__(
        self, primitive: SmoothedEstimator | SmoothedSampler, *, budget: float | None = None
    ) -> None:
        if not isinstance(primitive, SmoothedEstimator | SmoothedSampler):
            raise TypeError(
                "primitive must be a SmoothedEstimator or a SmoothedSampler, got "
                f"{type(primitive).__name__}; for any other, use its own package's gradients"
            )
        self._primitive = primitive
        self._budget = None if budget is None else real_number("budget", budget)

    def run(
        self, circuits: Sequence[QuantumCircuit] | QuantumCircuit, *args: Any, **kwargs: Any
    ) -> BasePrimitiveJob:
        """Check the arguments and start computing the slopes.

        Args:
            circuits: One circuit for each gradient.
            *args: For an estimator, ``observables``; then ``parameter_values`` and optionally
                ``parameters``, those to take the slopes by. Each has an entry for each circuit.
            **kwargs: The same by name, and for an estimator a ``precision``.

        Returns:
            A job whose result has ``gradients``, with an entry for each circuit. For an estimator
            it is an array, and for a sampler a list of mappings from outcomes to slopes. Outcomes
            are those of the register ``meas``, or of all registers if there is no such one.

        Raises:
            ValueError: If the arguments do not fit each other, if with shots a weight enters an
                angle in a way that is not linear, or if the call would pass the budget.
        """
        listed = [circuits] if isinstance(circuits, QuantumCircuit) else list(circuits)
        if isinstance(self._primitive, SmoothedEstimator):
            return self._of_estimator(listed, *args, **kwargs)
        return self._of_sampler(listed, *args, **kwargs)

    def _of_estimator(
        self,
        circuits: list[QuantumCircuit],
        observables: Any,
        parameter_values: Any,
        parameters: _Wanted = None,
        *,
        precision: float | None = None,
    ) -> Job:
        estimator = cast(SmoothedEstimator, self._primitive)
        if isinstance(observables, BaseOperator | SparseObservable | str):
            observables = [observables]
        _check_length("observables", observables, circuits)
        asked = _read(circuits, parameter_values, parameters)
        pubs = [
            EstimatorPub.coerce((each.circuit, observable, each.values), precision)
            for each, observable in zip(asked, observables, strict=True)
        ]
        if any(pub.shape for pub in pubs):
            raise ValueError("each circuit takes one observable; repeat the circuit for more")
        parts, _ = estimator._parts(pubs, None)
        controls = Controls(estimator._seed, self._budget, progress=None)
        members = [[index for index, _ in part.requests] for part in parts]
        columns = [np.unique(np.concatenate([asked[i].columns for i in own])) for own in members]
        tasks = list(map(partial(MedianSlopes, controls=controls), parts, columns))
        check_price(tasks, self._budget)

        def work() -> list[Floats]:
            gradients = {}
            with rounds_of_a_call(controls) as run:
                found = [task.perform(run) for task in tasks]
            for of_part, own, taken in zip(found, members, columns, strict=True):
                for index, slopes in zip(own, of_part, strict=True):
                    gradients[index] = slopes[np.searchsorted(taken, asked[index].columns)]
            return [gradients[index] for index in range(len(asked))]

        return _start(work, asked, controls.cancelled)

    def _of_sampler(
        self, circuits: list[QuantumCircuit], parameter_values: Any, parameters: _Wanted = None
    ) -> Job:
        sampler, cancelled = cast(SmoothedSampler, self._primitive), threading.Event()
        asked = _read(circuits, parameter_values, parameters)
        return _start(sampler_slopes(sampler, asked, self._budget, cancelled), asked, cancelled)


def _start(work: Callable[[], list[Any]], asked: list[Asked], cancelled: threading.Event) -> Job:
    metadata = [
        {"parameters": [each.circuit.parameters[column] for column in each.columns.tolist()]}
        for each in asked
    ]
    return Job(lambda: GradientResult(work(), metadata), cancelled)


def _read(circuits: list[QuantumCircuit], parameter_values: Any, wanted: _Wanted) -> list[Asked]:
    wanted = [None] * len(circuits) if wanted is None else wanted
    _check_length("parameter_values", parameter_values, circuits)
    _check_length("parameters", wanted, circuits)
    asked = []
    for circuit, given, own in zip(circuits, parameter_values, wanted, strict=True):
        values = real_array("parameter_values", given)
        if values.shape != (circuit.num_parameters,):
            raise ValueError(
                f"a circuit has {circuit.num_parameters} parameters, but its values have the shape "
                f"{values.shape}; pass one flat list for each circuit"
            )
        asked.append(Asked(circuit, values, _columns(circuit, own)))
    return asked


def _columns(circuit: QuantumCircuit, wanted: Sequence[Parameter] | None) -> Ints:
    column_of = {parameter: column for column, parameter in enumerate(circuit.parameters)}
    listed = list(column_of if wanted is None else wanted)
    if not listed or not column_of.keys() >= set(listed):
        raise ValueError(
            f"parameters must be one or more of the circuit's, such as {list(column_of)[:4]}, got "
            f"{listed[:4]}; pass the circuit unbound, and choose among circuit.parameters"
        )
    return np.array([column_of[parameter] for parameter in listed])


def _check_length(argument: str, given: Any, circuits: list[QuantumCircuit]) -> None:
    if len(given) != len(circuits):
        raise ValueError(
            f"{argument} has {len(given)} entries for {len(circuits)} circuits; pass one for each"
        )
