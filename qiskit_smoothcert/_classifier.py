"""`SmoothedClassifier`, the package's front door.

It reads what the user passes, and delegates: a `Model` says what is classified, a `Runner` where it
runs, and `_methods` and `training` do the work.
"""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import fields, replace
from enum import Enum
from typing import Any, Literal, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BasePrimitiveJob, BaseSamplerV2, PrimitiveResult
from qiskit.providers import BackendV2
from qiskit.transpiler import PassManager

from ._circuits.flatten import check_pass_manager
from ._engines.base import Copies
from ._engines.select import (
    Runner,
    RunOptions,
    bare_runner,
    build_runner,
    compiler_for,
    without_shots,
)
from ._engines.simulator import NoisySimulator, StatevectorEngine
from ._execution.budget import Plan
from ._execution.execute import Controls, plan_for, where_begun
from ._execution.job import Job
from ._execution.streams import Purpose, Seed
from ._methods.advice import Advice, advise_for_executions, advise_for_tolerance
from ._methods.bare import certify_bare, plan_bare
from ._methods.certify import (
    PREDICTION_DRAWS,
    Certification,
    CertifyOptions,
    default_draws,
    plan_certification,
    plan_prediction,
    predict,
    prediction,
    prediction_procedure,
)
from ._methods.sampling import class_scores
from ._methods.search import find_error
from ._methods.stress import StressTest, stress_test
from ._model import labels
from ._model.arguments import BySite, per_site, read_theta, warn_of_misordered_weights
from ._model.building import build_model
from ._model.error_models import ERROR_MODELS
from ._model.head import HeadFunction
from ._model.inputs import Inputs, fitted_columns, matched_to, read_inputs
from ._model.model import Model
from ._model.pubs import InputTable, Pub, read_pubs
from ._model.readout import Interpret, ObservableReadout
from ._model.sites import SiteChoice
from ._model.votes import count_ties
from ._notes import warn
from ._numbers import Floats, one_of, real_number, whole_number
from ._results.bare import BareCertificates, FoundErrors
from ._results.certificates import Certificates
from ._storage.classifier import (
    REMEDY,
    SavedClassifier,
    read_classifier,
    with_head,
    write_classifier,
)
from ._storage.files import FilePath, reading
from ._storage.schemas import StoredCopies
from .stats._settings import checked_alpha
from .training import SNES, Gradient, History
from .training._loop import Fit, fit
from .training._options import FitOptions
from .training._problem import Labelled

SamplerLike: TypeAlias = BaseSamplerV2 | BackendV2 | NoisySimulator | None
InputsLike: TypeAlias = ArrayLike | Iterable[Any] | QuantumCircuit | None
"""Rows of features, quantum states, or None for the all-zero state."""

_RUN_OPTIONS = ("sampler", "shots", "pass_manager", "pool", "draws_per_job", "copies")
_MODEL_OPTIONS = ("noise_on", "sites", "theta", "sigma", "seed")


class _Unchosen(Enum):
    """Tells a sampler that was left out from None, which chooses the ideal simulator."""

    SAMPLER = 0

    def __repr__(self) -> str:
        return "..."


class SmoothedClassifier:
    """A parameterized circuit, made certifiable by Gaussian noise on its angles.

    A *draw* runs the circuit at ``theta + sigma * s`` with standard normal ``s``, and casts one
    vote. The smoothed classifier gives the class that is most probable to get that vote.

    Args:
        circuit: Its measurements define the outcome integer, clbit 0 being the low bit. Without
            any, all its original qubits are measured.
        input_params: The data parameters, in the order of the columns of ``X``. The others are
            weights, in ``circuit.parameters`` order. Without any, ``X`` holds quantum states, or
            is ``None`` for the all-zero state.
        interpret: Maps an outcome to a class index, or to ``None`` for no class. By default each
            outcome is its own class.
        num_classes: Needed only if more than 20 bits are measured.
        observables: Instead of ``interpret``, one operator for each class; the largest expectation
            wins. A single one decides by its sign, positive being class 1.
        theta: The weights. They must be given, or found by :meth:`fit`.
        sigma: The standard deviation of the noise in radians: for all sites, for each, or as a
            mapping by site or kind of site. A site with sigma 0 is not smoothed. The default is
            0.1, or 0.08 under ``noise_on="calibration"``, which is within a device's limits.
        noise_on: ``"parameters"`` for a noise site on each weight, ``"angles"`` on each gate angle,
            ``"pulses"`` on each physical rotation of a circuit compiled for a device, and
            ``"calibration"`` on each qubit's drive amplitude and each coupler's phases. With
            ``"inputs"`` each feature is a site, and sigma and all errors are in its own unit.
        shots: A vote is the plurality of this many shots; ``None`` is the exact argmax. ``"auto"``
            is exact on the built-in simulator, and 1024 elsewhere.
        sampler: Any ``BaseSamplerV2`` or ``BackendV2``, or a :class:`NoisySimulator`. ``None`` is
            the built-in simulator, or Aer for a circuit that it cannot run.
        pass_manager: Compiles the circuit for the sampler, in place of a preset one.
        pool: Spreads the work over a ``concurrent.futures.Executor``.
        seed: Fixes every random draw. If ``None``, one is drawn now and recorded.
        sites: Keeps only some noise sites: their names in the order for sigma, or a
            function that tests a name.
        draws_per_job: An upper limit on the draws in one job, below the sampler's own.
        copies: How many copies of the circuit a device runs side by side, each for another draw.
            ``"auto"`` takes all that fit on good qubits; see :attr:`layouts`.
        head: A classical model after the circuit: a function from an array of scores, with a row
            for each draw and a column for each observable or class, to an array of class scores.

    Raises:
        TypeError: If an argument is of the wrong type.
        ValueError: If the circuit, the readout, the sites and the sampler do not fit together.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(Parameter("t"), 0)
        >>> result = SmoothedClassifier(circuit, theta=[1.4], sigma=0.1, seed=0).certify(None)
        >>> print(result.data.label, result.contains(0.15), result.contains(0.18))
        [0] [ True] [False]
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        *,
        input_params: Iterable[Parameter] = (),
        interpret: Interpret | None = None,
        num_classes: int | None = None,
        observables: Any = None,
        theta: BySite | None = None,
        sigma: BySite | None = None,
        noise_on: str = "parameters",
        shots: int | Literal["auto"] | None = "auto",
        sampler: SamplerLike = None,
        pass_manager: PassManager | None = None,
        pool: Executor | None = None,
        seed: int | None = None,
        sites: SiteChoice = None,
        draws_per_job: int | None = None,
        copies: int | str = 1,
        head: HeadFunction | None = None,
    ) -> None:
        check_pass_manager(pass_manager)
        one_of("noise_on", noise_on, ERROR_MODELS)
        model = build_model(
            circuit,
            input_params=input_params,
            interpret=interpret,
            num_classes=num_classes,
            observables=observables,
            head=head,
        )
        compiler = pass_manager or compiler_for(model, noise_on, sampler)
        self._classes: labels.Labels | None = None
        self._history: History | None = None
        self._columns: list[str] = []
        self._seed = Seed.of(seed)
        self._awaits_sampler = False
        """Whether it was saved with noise, and loaded without saying where it is to run."""
        model = model.with_sites(noise_on, sites, compiler)
        asked = _asked_copies(copies, pass_manager)
        options = RunOptions(sampler, shots, pass_manager, pool, draws_per_job, asked)
        self._set_up(model, theta, sigma, options)
        self._require_a_device_for_copies()

    def _set_up(
        self, model: Model, theta: BySite | None, sigma: BySite | None, options: RunOptions
    ) -> None:
        self._model = model
        self.theta, self.sigma = theta, sigma
        self._runner = build_runner(model, options)

    def _require_a_device_for_copies(self) -> None:
        """Copies that were only carried over may wait for a device, but new ones must have it."""
        if self._runner.options.copies.asked != 1 and not self.layouts:
            raise ValueError(
                f"copies need a device to lie on, but {self._runner.engine.info.name} is none; "
                "pass a backend or NoisySimulator(backend) as the sampler, or leave copies out"
            )

    @property
    def theta(self) -> Floats | None:
        """The weights, or ``None`` until they are set or fitted."""
        return self._theta

    @theta.setter
    def theta(self, theta: BySite | None) -> None:
        unset = theta is None and self._model.weights
        known = getattr(self, "_theta", None)
        self._theta = None if unset else read_theta(theta, self._model)
        warn_of_misordered_weights(theta, self._model, known)

    @property
    def sigma(self) -> Floats:
        """The standard deviation at each of :attr:`sites`."""
        return self._sigma

    @sigma.setter
    def sigma(self, sigma: BySite | None) -> None:
        self._sigma_given = sigma is not None
        if sigma is None:
            sigma = self._model.error_model.default_sigma
        self._sigma = per_site("sigma", sigma, self._model.site_table)

    @property
    def classes(self) -> labels.Labels:
        """The label of each class; the class indices until they are set or fitted."""
        unset = self._classes is None
        return np.arange(self._model.voter.num_classes) if unset else np.array(self._classes)

    @classes.setter
    def classes(self, classes: Any) -> None:
        self._classes = labels.given_classes(classes, self._model.voter)

    @property
    def history(self) -> History | None:
        """What happened in the last :meth:`fit`."""
        return self._history

    @property
    def sites(self) -> list[str]:
        """The names of the noise sites, in the order of :attr:`sigma`.

        A weight's site has its name. ``"ry#2:q0"`` is the third ``ry`` gate, which is on qubit 0;
        a gate with several angles adds their index, as in ``"u#0:q1:2"``.
        Calibration sites are named like ``"amplitude:q0"``, ``"coupling:q0-q1"`` and
        ``"phase:q0-q1:q0"``, by the circuit's own qubits and not by where they are laid out.
        """
        return list(self._model.site_names)

    @property
    def uncovered_gates(self) -> list[str]:
        """The gates and gate angles whose errors a certificate says nothing about."""
        return self._model.uncovered_gates(self._sigma > 0)

    @property
    def shots(self) -> int | None:
        """The shots behind each vote, or ``None`` for exact votes."""
        return self._runner.shots

    @property
    def layouts(self) -> list[list[int]]:
        """The physical qubits of each copy of the circuit, or nothing without a device.

        With several copies, or under ``"calibration"``, they are saved, and kept on any sampler
        for the same device until ``copies``, ``noise_on`` or ``pass_manager`` is given anew.
        """
        return [list(layout) for layout in self._runner.engine.info.layouts]

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn in its place."""
        return self._seed.value

    @property
    def fingerprint(self) -> str:
        """A hash of the circuit, its readout and its noise sites, as certificates record it."""
        return self._model.fingerprint

    def with_options(self, **options: Any) -> Self:
        """A copy that keeps theta, sigma and the classes: train here, certify there.

        Args:
            **options: New values for any of ``sampler``, ``shots``, ``pass_manager``, ``pool``,
                ``draws_per_job``, ``copies``, ``noise_on``, ``sites``, ``theta``, ``sigma`` and
                ``seed``.

        Returns:
            The copy. This classifier is not changed.

        Raises:
            TypeError: For any other option.
            ValueError: If the constructor would refuse the options, or if no sigma is given
                although it was set site by site and the sites change, or the circuit must be
                compiled again for the sampler.
        """
        if unknown := sorted(set(options) - {*_RUN_OPTIONS, *_MODEL_OPTIONS}):
            raise TypeError(
                f"with_options takes {', '.join(_RUN_OPTIONS + _MODEL_OPTIONS)}, not "
                f"{unknown[0]!r}; build a new classifier to change anything else"
            )
        changed = {name: options[name] for name in _RUN_OPTIONS if name in options}
        changed.pop("copies", None)
        run = replace(self._runner.options, **changed)
        check_pass_manager(run.pass_manager)
        noise_on = one_of("noise_on", options.get("noise_on", self._model.noise_on), ERROR_MODELS)
        same_noise_on = noise_on == self._model.noise_on

        preset = None if options.get("pass_manager") else self._preset_compiler(noise_on, run)
        if preset is not None:
            options["pass_manager"] = preset
        model = self._model.varied(options, preset or run.pass_manager)
        if "copies" in options or "pass_manager" in options or not same_noise_on:
            asked = _asked_copies(options.get("copies", run.copies.asked), run.pass_manager)
            run = replace(run, copies=asked)
        if "pass_manager" in changed:
            run = replace(run, saved_engine=None)
        elif model is not self._model and run.saved_engine and run.saved_engine.compilation:
            lost = run.saved_engine.replace(compilation=None, lost_pass_manager=True)
            run = replace(run, saved_engine=lost)

        other = copy.copy(self)
        other._awaits_sampler &= "sampler" not in options
        if "seed" in options:
            other._seed = Seed.of(options["seed"])
        if "sigma" not in options:
            if preset is not None and same_noise_on:
                raise ValueError(
                    "the circuit's gates do not fit that sampler, so it must be compiled again, "
                    "and its sites then lie on other gates than sigma was set for; pass sigma= as "
                    "well, and learn it again with fit(X, y, frozen=True)"
                )
            options["sigma"] = self._carried_sigma(model)
        other._set_up(model, options.get("theta", self._theta), options["sigma"], run)
        if "copies" in options:
            other._require_a_device_for_copies()
        return other

    def _carried_sigma(self, model: Model) -> BySite | None:
        """A sigma that nobody chose gives way to the default for the new sites."""
        if not self._sigma_given and (self._sigma == self._model.error_model.default_sigma).all():
            return None
        return cast(BySite, self._model.carried_sigma(self._sigma, model))

    def _preset_compiler(self, noise_on: str, run: RunOptions) -> PassManager | None:
        """The pass manager that a copy needs, if its sites would not fit its device."""
        if noise_on == self._model.noise_on:
            if run.sampler is self._runner.options.sampler:
                return None
            return compiler_for(self._model, noise_on, run.sampler)
        if run.pass_manager is not None:
            return None
        return compiler_for(self._model.as_written, noise_on, run.sampler)

    def fit(
        self,
        X: InputsLike,
        y: ArrayLike,
        *,
        optimizer: str | SNES | Gradient = "snes",
        classes: ArrayLike | None = None,
        validation: tuple[InputsLike, ArrayLike] | None = None,
        tolerance: BySite | str | None = None,
        fault_rate: float | str | None = None,
        iterations: int | None = None,
        robustness: float = 1.0,
        objective: str = "log-loss",
        batch_size: int | None = None,
        frozen: bool | Parameter | Iterable[Parameter | str | bool] | None = None,
        patience: int | None = None,
        checkpoint: FilePath | None = None,
        callback: Callable[[dict[str, Any]], object] | None = None,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train theta and sigma together, starting from their present values; see :doc:`/training`.

        Args:
            X: Rows of features, or quantum states.
            y: A label of any type for each input, or one-hot rows.
            optimizer: ``"snes"``, ``"gradient"`` (built-in simulator only), or their settings from
                :mod:`qiskit_smoothcert.training`.
            classes: The labels in the order of the class indices. By default, integers below the
                number of classes are the indices, and other labels are sorted.
            validation: Held-out ``(X, y)``, scored during training.
            tolerance: Train for the share of inputs that are right and survive this error, in any
                form that :meth:`certify` takes.
            fault_rate: Train for leads that survive ruined shots, as :meth:`certify` asks of them.
            iterations: By default 500 to 1500 for sNES, 1500 for gradients, and 200 on a sampler.
            robustness: A factor on the worth of a larger sigma, against that of accuracy.
            objective: ``"log-loss"``, or ``"paper"`` for that of Tecot, Luo and Hsieh.
            batch_size: The inputs of an iteration: by default 32, and 16 on a sampler.
            frozen: The weights that keep their values: ``True`` for all, parameters, their names,
                or a mask. Their sigma is still learned.
            patience: Stop after so many iterations without a better validation, and keep the best.
            checkpoint: A file that records the fit. Repeating the call resumes it.
            callback: Is given a dictionary after each iteration, and stops the fit if it returns
                true or raises ``StopIteration``.
            budget: The most QPU seconds to use. When it is spent, the fit stops with a warning.
            progress: As for :meth:`certify`.

        Returns:
            This classifier, with its new :attr:`theta`, :attr:`sigma` and :attr:`history`.

        Raises:
            ValueError: If the data or an option is invalid, or the checkpoint is another fit's.
            RuntimeError: If the budget cannot pay for one iteration.
        """
        options = FitOptions(
            optimizer=optimizer,
            tolerance=tolerance,
            fault_rate=fault_rate,
            iterations=iterations,
            robustness=robustness,
            objective=objective,
            batch_size=batch_size,
            frozen=frozen,
            patience=patience,
            callback=callback,
        )
        data, names, columns = self._labelled(X, y, classes, validation)
        theta = None if self._theta is None else read_theta(self._theta, self._model)
        sigma = per_site("sigma", self._sigma, self._model.site_table)
        controls = self._controls(budget, checkpoint, progress)
        fitted, self.sigma, self._history = where_begun(
            self._runner, controls, lambda on: fit(on, data, theta, sigma, options, controls)
        )
        self._theta = read_theta(fitted, self._model)
        self._classes, self._columns = names, columns
        return self

    def predict(
        self,
        X: InputsLike,
        *,
        num_samples: int | None = None,
        alpha: float = 0.001,
        rule: str = "votes",
        return_abstained: bool = False,
        error: BySite | None = None,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> Any:
        """The smoothed classifier's labels. Each input stops drawing once its winner is clear.

        Args:
            X: The inputs.
            num_samples: The most draws for an input. One that is still unclear then gets the label
                with the top count, and counts as abstained. By default it is 100,000 on a fast
                built-in simulator, and 1000 elsewhere or under a ``budget``.
            alpha: The probability that an input is not abstained and yet gets a label other than
                the smoothed classifier's.
            rule: ``"votes"``, or ``"mean"`` to average the class probabilities.
            return_abstained: Whether to return ``(labels, abstained)``. Otherwise an abstention
                gives a warning.
            error: An error in radians to add at the sites, to try a certificate out: a mapping, or
                one value for each site with leading axes that broadcast against the inputs.
            journal: As for :meth:`certify`.
            budget: As for :meth:`certify`.
            progress: As for :meth:`certify`.

        Returns:
            The labels in the shape of the inputs, or ``(labels, abstained)``.

        Raises:
            ValueError: If an argument is invalid, or the journal is another run's.
            RuntimeError: If the budget cannot pay for a first result, or a job fails.
        """
        pub, table = self._under_error(self._pub(X), error)
        controls = self._controls(budget, journal, progress)
        if num_samples is None:
            num_samples = default_draws(self._runner, table, controls)
        procedure = prediction_procedure(self._runner, num_samples, alpha, rule, table)
        decision = where_begun(
            self._runner, controls, lambda on: predict(on, table, procedure, controls)
        )
        if not return_abstained and (unclear := np.count_nonzero(decision.abstained)):
            warn(
                f"predict abstained on {unclear} of {pub.size} inputs, whose labels are only the "
                "top count and may not be the smoothed classifier's; pass return_abstained=True to "
                f"see which{self._advice_on(table.take(np.flatnonzero(decision.abstained)))}"
            )
        predicted = self.classes[decision.label.reshape(pub.shape)]
        return (predicted, decision.abstained.reshape(pub.shape)) if return_abstained else predicted

    def _advice_on(self, unclear: InputTable) -> str:
        """The end of a warning about abstentions. Only the built-in simulator is free to ask."""
        runner, tied = self._runner, 0
        if isinstance(runner.engine, StatevectorEngine):
            scores = class_scores(runner, unclear, self._controls(progress=False))
            tied = count_ties(scores, self._model.voter)
        if not tied:
            return ", or raise num_samples"
        return (
            f". For {tied} of them the top scores tie even without noise, and a draw that ties "
            "votes at random; probabilities() shows the scores"
        )

    def probabilities(
        self,
        X: InputsLike,
        theta: BySite | None = None,
        *,
        error: BySite | None = None,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> Floats:
        """The bare circuit's class probabilities, or expectations.

        They are exact on the built-in simulator, and estimated from :attr:`shots` on a sampler.
        A single observable with expectation ``E`` gives the two columns ``-E`` and ``E``.
        With a ``head``, they are the class scores that it makes of these.

        Args:
            X: The inputs.
            theta: Other weights than the classifier's, with leading axes that broadcast.
            error: As for :meth:`predict`.
            journal: As for :meth:`certify`.
            budget: The most QPU seconds to use. A call that needs more is refused.
            progress: As for :meth:`certify`.

        Returns:
            An array of shape (inputs, classes).

        Raises:
            ValueError: If an argument is invalid, or theta is not set.
        """
        pub, table = self._under_error(self._pub(X, theta), error)
        warn_of_misordered_weights(theta, self._model, self._theta)
        controls = self._controls(budget, journal, progress)
        scores = where_begun(
            self._runner, controls, lambda on: class_scores(on.single, table, controls)
        )
        return scores.reshape(*pub.shape, -1)

    def certify(
        self,
        X: InputsLike,
        *,
        num_samples: int = 10_000,
        alpha: float = 0.001,
        method: str | None = None,
        target_radius: float | None = None,
        journal: FilePath | None = None,
        precision: float | None = None,
        bound: str | None = None,
        rule: str = "votes",
        simultaneous: bool = False,
        budget: float | None = None,
        progress: bool | None = None,
        tolerance: BySite | str | None = None,
        fault_rate: float | str | None = None,
    ) -> Certificates:
        """Give each input a certified ellipsoid of angle errors, or abstain.

        Args:
            X: Rows of features, quantum states, or ``None`` for the all-zero state.
            num_samples: The draws for each input; the cap, if the method stops early.
            alpha: For each input, the most probability of a false certificate.
            method: ``"clopper-pearson"`` (the default), ``"randomized-clopper-pearson"``,
                ``"union-bound"``, ``"betting"`` (the default with ``precision``) or ``"spending"``
                (the default with ``target_radius``).
            target_radius: Only decide whether R reaches this, in units of sigma, with just enough
                draws. By default "refuted" then means that the top class's probability is under
                ``Phi(target_radius)``; ``bound="multiclass"`` may still reach the target.
            journal: A file that records the run. Repeating the call resumes it with the same
                draws, and pays for nothing twice.
            precision: Stop once R is known to within this, in units of sigma.
            bound: ``"binary"`` bounds the top class alone. ``"multiclass"`` bounds its rivals too,
                and is the default for more than two classes, except with ``"spending"``.
            rule: ``"votes"``, or ``"mean"`` to certify the classifier that averages class
                probabilities. That is another classifier, with smaller radii.
            simultaneous: Whether ``alpha`` is to hold for all inputs of the call together.
            budget: The most QPU seconds to use, checked before each job. When it is spent, the
                inputs that were not decided abstain. A paid call that may pass 60 s needs one.
            progress: Whether to show a progress bar; by default, on long work that is watched.
            tolerance: Only decide, with just enough draws, whether errors up to this size on all
                sites at once are covered. It takes the forms of :meth:`.Certificates.covers_error`.
                ``"device"`` is what the published rates of a ``NoisySimulator``'s backend allow,
                and takes all draws; see :doc:`/device`.
            fault_rate: Also cover each shot being ruined with up to this probability, on top of
                the engine's noise. Under ``"device"`` the votes are noiseless, and the rate follows
                from the published ones. That is the default with ``tolerance="device"``, unless a
                head or ``rule="mean"`` rules a fault rate out. Otherwise the default is 0.

        Returns:
            A certificate or an abstention for each input, with the evidence.

        Raises:
            ValueError: If an argument is invalid, or the journal is another run's.
            RuntimeError: If the budget cannot pay for a first result, or a job fails.
        """
        options = CertifyOptions(
            num_samples=num_samples,
            alpha=alpha,
            method=method,
            target_radius=target_radius,
            precision=precision,
            bound=bound,
            rule=rule,
            simultaneous=simultaneous,
            tolerance=tolerance,
            fault_rate=fault_rate,
        )
        controls = self._controls(budget, journal, progress)
        return self._certification([self._pub(X)], options, controls).perform()[0]

    def _certification(
        self, pubs: list[Pub], options: CertifyOptions, controls: Controls
    ) -> Certification:
        return where_begun(
            self._runner,
            controls,
            lambda on: Certification(on, pubs, options, self.classes, controls),
        )

    def certify_bare(
        self,
        X: InputsLike,
        *,
        alpha: float = 0.001,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> BareCertificates:
        """Bound the errors at the sites that the circuit survives without smoothing.

        On a built-in simulator the bound is certain, and needs no ``alpha``, journal or budget. On
        a sampler it comes from one row of :attr:`shots` an input. Sigma plays no part, and the
        gate angles must be linear in the sites; see :doc:`/bare`.

        Args:
            X: The inputs.
            alpha: For each input, the most probability of a false certificate from a sampler.
            journal: As for :meth:`certify`.
            budget: As for :meth:`certify`; ``plan(X, bare=True)`` gives the cost.
            progress: As for :meth:`certify`.

        Returns:
            A bound for each input.

        Raises:
            ValueError: If the circuit has no such bound, as with a head or a nonlinear angle.
            RuntimeError: If the budget cannot pay for a first result, or a job fails.
        """
        controls = self._controls(budget, journal, progress)
        return certify_bare(self._bare_runner(), self._pub(X), self.classes, alpha, controls)

    def find_error(
        self,
        X: InputsLike,
        smoothed: bool = False,
        *,
        max_size: float | None = None,
        num_samples: int = 1000,
        alpha: float = 0.001,
        rule: str = "votes",
        progress: bool | None = None,
    ) -> FoundErrors:
        """Search a built-in simulator for the smallest error at the sites that changes an answer.

        What it finds is confirmed by running it. What it does not find may still exist.

        Args:
            X: The inputs.
            smoothed: Whether to change the answer of :meth:`predict`, and not the top class of
                :meth:`probabilities`.
            max_size: The largest error to try on any site, in the units of a tolerance. By default
                it is pi, or for features what turns the slowest one's gates by pi.
            num_samples: If ``smoothed``, the most draws for each prediction. More of them can
                confirm an error that is nearer to the boundary.
            alpha: If ``smoothed``, the most probability that an input's error is reported and
                does not change its answer.
            rule: If ``smoothed``, as for :meth:`predict`.
            progress: As for :meth:`certify`.

        Returns:
            For each input, the error that was found, if one was.

        Raises:
            ValueError: If an argument is invalid, or the engine is no built-in simulator.
        """
        return find_error(
            self._runner if smoothed else self._bare_runner(),
            self._pub(X),
            self.classes,
            self._controls(progress=progress),
            smoothed=bool(smoothed),
            max_size=max_size,
            num_samples=num_samples,
            alpha=alpha,
            rule=rule,
        )

    def run(self, pubs: Iterable[tuple[Any, ...]], **options: Any) -> BasePrimitiveJob:
        """Certify in the background, as a Qiskit primitive.

        Everything is checked, and the model copied, before this returns.

        Args:
            pubs: Tuples ``(X,)``, ``(X, theta)`` or ``(X, theta, sigma)``. The last axes are
                features, weights and sites; the leading axes broadcast.
            **options: Those of :meth:`certify`.

        Returns:
            A job that can be cancelled. Its result has one :class:`Certificates` for each PUB.

        Raises:
            TypeError: If a PUB is no such tuple, or an option is unknown.
            ValueError: As for :meth:`certify`.
        """
        checked = read_pubs(pubs, self._model, self._theta, self._sigma, self._columns)
        keywords = _with_defaults("certify", options, _CERTIFY_DEFAULTS)
        controls = self._controls(keywords["budget"], keywords["journal"], keywords["progress"])
        settings = _certify_options(keywords)
        certification = self._certification(checked, settings, controls)

        def work() -> PrimitiveResult:
            return PrimitiveResult(certification.perform(), {"version": 2})

        return Job(work, controls.cancelled)

    def plan(
        self, X: InputsLike, *, bare: bool = False, predict: bool = False, **options: Any
    ) -> Plan:
        """What :meth:`certify` would cost at most. Nothing is submitted.

        Args:
            X: The inputs.
            bare: Whether to give the cost of :meth:`certify_bare` instead.
            predict: Whether to give that of :meth:`predict`. Printed, it also says what clear
                inputs cost, such as certified ones.
            **options: Those of the method that is priced.

        Returns:
            The jobs, the executions and the estimated QPU seconds.

        Raises:
            ValueError: If that method would refuse the call, or the votes are exact.
        """
        self._require_a_sampler()
        pub = self._pub(X)
        if bare and predict:
            raise ValueError("a plan is for one call; pass either bare=True or predict=True")
        if predict:
            keywords = _with_defaults("predict", options, _PREDICT_DEFAULTS)
            if (draws := keywords["num_samples"]) is None:
                draws = PREDICTION_DRAWS
            _, table = self._under_error(pub, keywords["error"])
            alpha, rule = keywords["alpha"], keywords["rule"]
            procedure = prediction_procedure(self._runner, draws, alpha, rule, table)
            return plan_prediction(prediction(self._runner, table, procedure, self.seed))
        table = InputTable.of(self._model, [pub])
        if bare:
            keywords = _with_defaults("certify_bare", options, _BARE_DEFAULTS)
            runner = bare_runner(self._runner)
            return plan_bare(runner, replace(table, model=runner.model), keywords["alpha"])
        keywords = _with_defaults("certify", options, _CERTIFY_DEFAULTS)
        return plan_certification(self._runner, table, _certify_options(keywords), self.seed)

    def plan_fit(self, X: InputsLike, y: ArrayLike | None = None, **options: Any) -> Plan:
        """What :meth:`fit` would cost at most. Nothing is submitted.

        Args:
            X: The inputs.
            y: Their labels, which do not change the cost. If they are given, they are checked.
            **options: Those of :meth:`fit`.

        Returns:
            The jobs, the executions and the estimated QPU seconds.

        Raises:
            ValueError: If ``fit`` would refuse the options, or the votes are exact.
        """
        keywords = _with_defaults("fit", options, _FIT_DEFAULTS)
        settings = FitOptions(**{each.name: keywords[each.name] for each in fields(FitOptions)})
        data, _, _ = self._labelled(
            X, y, keywords["classes"], keywords["validation"], check=y is not None
        )
        # The cost does not depend on the start, which any device must be able to run.
        theta = np.full(len(self._model.weights), 0.5) if self._theta is None else self._theta
        sigma = np.full(len(self._model.sites), 0.01)
        task = Fit(self._runner, data, theta, sigma, settings, self.seed)
        return plan_for(task.goal, task)

    def advise(
        self,
        X: InputsLike,
        *,
        executions: int | None = None,
        alpha: float = 0.001,
        tolerance: BySite | str | None = None,
        budget: float | None = None,
        fault_rate: float | str | None = None,
    ) -> Advice:
        """Choose the settings for :meth:`certify` from a simulated pilot. Nothing is submitted.

        With ``tolerance`` and ``budget``, it chooses sigma's scale, shots, copies and draws under
        the noise of the sampler's device. With ``executions``, it only splits them between draws
        and shots, on a noiseless simulator. Under ``"device"`` certifying is free, so it chooses
        sigma's scale and the shots, and the budget is that for predicting ``X``.

        Args:
            X: The inputs that are to be certified; of many, the pilot uses some.
            executions: The total that can be paid for: inputs times draws times shots.
            alpha: As for :meth:`certify`.
            tolerance: As for :meth:`certify`.
            budget: The most QPU seconds that the call may take, even if no input stops early.
            fault_rate: As for :meth:`certify`, with a ``tolerance``.

        Returns:
            The options for :meth:`with_options`, the draws, and what to expect of them.

        Raises:
            TypeError: Unless it is given ``tolerance`` and ``budget``, or ``executions`` alone.
            ValueError: If no settings certify anything within the limit.
        """
        given = executions is not None, tolerance is not None, budget is not None
        by_executions = given == (True, False, False) and fault_rate is None
        if not by_executions and given != (False, True, True):
            raise TypeError(
                "advise takes either tolerance and budget, as in advise(X, tolerance=0.02, "
                "budget=30), or executions alone"
            )
        self._require_a_sampler()
        table = InputTable.of(self._model, [self._pub(X)])
        level = checked_alpha(alpha)
        if executions is not None:
            total = whole_number("executions", executions)
            return advise_for_executions(self._runner, table, total, level, self._seed)
        asked = {"alpha": level, "tolerance": tolerance, "fault_rate": fault_rate}
        options = _certify_options(_CERTIFY_DEFAULTS | asked)
        seconds = real_number("budget", budget)
        return advise_for_tolerance(self._runner, table, options, seconds, self._seed)

    def stress_test(
        self,
        X: InputsLike,
        y: ArrayLike,
        tau: BySite,
        *,
        trials: int = 20,
        num_samples: int = 200,
        progress: bool | None = None,
    ) -> StressTest:
        """Inject Gaussian angle errors, and compare the bare circuit with the smoothed classifier.

        Args:
            X: The inputs.
            y: Their true labels.
            tau: The standard deviation of the errors in radians, for all sites or for each.
            trials: How many faulty devices to simulate; each keeps one error for all inputs.
            num_samples: The most draws for one smoothed prediction.
            progress: As for :meth:`certify`.

        Returns:
            Both accuracies on each simulated device.

        Raises:
            ValueError: If an argument is invalid, or the sampler is a paid service.
        """
        table = InputTable.of(self._model, [self._pub(X)])
        return stress_test(
            self._runner,
            table,
            labels.class_indices(y, self.classes, len(table)),
            per_site("tau", tau, self._model.site_table),
            trials=whole_number("trials", trials, least=2),
            prediction=prediction_procedure(self._runner, num_samples, 0.001, "votes"),
            controls=self._controls(progress=progress),
        )

    def save(self, path: FilePath) -> None:
        """Write the circuit, readout, theta, sigma and classes to one versioned JSON file.

        It names the engine if that has noise, and keeps what a pass manager made of the circuit.
        The sampler, pass manager and pool themselves are not saved, so it holds no credential.

        Args:
            path: The file to write.

        Raises:
            OSError: If it cannot be written. An existing file then stays as it was.
            ValueError: If QPY cannot hold the circuit, or the labels could not be restored.
        """
        self._save(path, self._runner)

    def _save(self, path: FilePath, runner: Runner) -> None:
        options = runner.options
        copies = None
        if options.copies.asked != 1 or options.copies.layouts:
            layouts = [list(layout) for layout in options.copies.layouts]
            copies = StoredCopies.model_validate(options.copies._asdict() | {"layouts": layouts})
        saved = SavedClassifier(
            model=self._model,
            theta=self._theta,
            sigma=self._sigma,
            classes=self._classes,
            columns=self._columns,
            # A count that "auto" resolved to is kept, since other shots make another classifier.
            shots=options.shots if self.shots is None else self.shots,
            seed=self._seed.value,
            seed_given=self._seed.given,
            copies=copies,
            engine=options.saved_engine if self._awaits_sampler else runner.to_stored(),
            history=None if self._history is None else self._history.to_dict(),
        )
        write_classifier(path, saved)

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        sampler: SamplerLike | _Unchosen = _Unchosen.SAMPLER,
        interpret: Interpret | None = None,
        head: HeadFunction | None = None,
    ) -> Self:
        """Read a file that :meth:`save` wrote, in this release or an earlier one.

        Args:
            path: The file.
            sampler: Where the classifier is to run; ``None`` is the ideal simulator. If it is left
                out and the classifier was saved with noise, it runs only once ``with_options``
                has been given a sampler.
            interpret: The original function, needed only if more than 20 bits are measured.
            head: The original function, if the classifier has one. The file holds only its values
                on some probes, against which it is checked.

        Returns:
            The classifier.

        Raises:
            ValueError: If the file is damaged, foreign or too new, a function is missing or is
                another, or the sampler cannot run the classifier as it was saved.
        """
        saved, loaded = read_classifier(path, interpret), cls.__new__(cls)
        with reading(path, REMEDY):
            loaded._history = None if saved.history is None else History.from_dict(saved.history)
        labels.require_restored(saved.classes, path)
        loaded._classes, loaded._columns, loaded._theta = saved.classes, saved.columns, saved.theta
        loaded._seed = Seed(saved.seed, saved.seed_given)
        loaded._awaits_sampler = sampler is _Unchosen.SAMPLER and saved.engine is not None
        if sampler is _Unchosen.SAMPLER:
            sampler = None
        if saved.shots is None and not isinstance(sampler, NoisySimulator | None):
            raise ValueError(
                f"{path} holds a classifier with exact votes, which no sampler gives; use "
                "SmoothedClassifier.load(path).with_options(sampler=sampler, shots=1024)"
            )
        options = RunOptions(sampler, saved.shots, saved_engine=saved.engine)
        if saved.copies is not None:
            layouts = tuple(map(tuple, saved.copies.layouts))
            options = replace(
                options, copies=Copies(**dict(saved.copies))._replace(layouts=layouts)
            )
        loaded._set_up(with_head(saved.model, head, path), saved.theta, saved.sigma, options)
        return loaded

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The model, sampler and pool are never changed, and the last two may hold locks.
        other = copy.copy(self)
        other._theta, other._sigma, other._history = copy.deepcopy(
            (self._theta, self._sigma, self._history), memo
        )
        return other

    def __repr__(self) -> str:
        model = self._model
        engine = "no sampler yet" if self._awaits_sampler else self._runner.engine.info.name
        sites = model.noise_on + (" sites" if model.error_model.calibrated else "")
        return (
            f"<SmoothedClassifier: {len(model.input_qubits)} qubits, {len(model.features)} "
            f"features, {len(model.weights)} weights, {model.voter.num_classes} classes, "
            f"noise on {len(model.sites)} {sites}, {engine}>"
        )

    def _pub(self, X: InputsLike, theta: BySite | None = None) -> Pub:
        X = matched_to(self._columns, X, self._model)
        pub = Pub.of(self._model, X, self._theta if theta is None else theta, self._sigma)
        return pub if pub.shape else Pub(pub.inputs, pub.theta, pub.sigma, (1,))

    def _bare_runner(self) -> Runner:
        """It has one copy, and a built-in simulator need not estimate observables from shots."""
        runner = self._runner
        if isinstance(self._model.readout, ObservableReadout) and not runner.engine.info.exact:
            with suppress(ValueError):
                runner = without_shots(runner)
        return bare_runner(runner)

    def _under_error(self, pub: Pub, error: BySite | None) -> tuple[Pub, InputTable]:
        given = 0.0 if error is None else error
        errors = per_site(
            "error", given, self._model.site_table, default=0, signed=True, leading_axes=True
        )
        pub = pub.against(errors)
        return pub, replace(InputTable.of(self._model, [pub]), error=pub.flat(errors))

    def _labelled(
        self,
        X: InputsLike,
        y: ArrayLike | None,
        classes: ArrayLike | None,
        validation: tuple[InputsLike, ArrayLike] | None,
        *,
        check: bool = True,
    ) -> tuple[dict[Purpose, Labelled], labels.Labels, list[str]]:
        """The data of a fit, with the classes and columns that it would set.

        Unless it is to `check` them, the labels are not read, and all inputs are of class 0.
        """
        self._require_a_sampler()
        voter, names = self._model.voter, self.classes
        if check:
            y = labels.read_labels(y)
            if classes is None:
                names = labels.infer_classes(y, voter, self._classes)
            else:
                names = labels.given_classes(classes, voter)
        given = {Purpose.TRAINING: (X, y)}
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) != 2:
                raise TypeError(f"validation must be a pair (X, y), got {validation!r:.60}")
            given[Purpose.VALIDATION] = validation
        columns, data = fitted_columns(X, self._model, self._columns), {}
        for purpose, (rows, truth) in given.items():
            inputs = self._flat_inputs(rows, columns)
            targets = np.zeros(len(inputs), dtype=np.int64)
            if check:
                targets = labels.class_indices(truth, names, len(inputs))
            data[purpose] = inputs, targets
        if check:
            labels.check_reachable(data[Purpose.TRAINING][1], names, voter)
        return data, names, columns

    def _controls(
        self,
        budget: float | None = None,
        path: FilePath | None = None,
        progress: bool | None = None,
    ) -> Controls:
        self._require_a_sampler()
        return Controls(self._seed, budget, path, progress, self._save_beside)

    def _save_beside(self, path: FilePath, runner: Runner) -> None:
        """A run needs no labels to resume, so those that no file can hold do not stop it."""
        kept = copy.copy(self)
        if not labels.can_be_saved(self.classes):
            kept._classes = None
        kept._save(path, runner)

    def _require_a_sampler(self) -> None:
        engine = self._runner.options.saved_engine
        if self._awaits_sampler and engine is not None:
            raise ValueError(
                f"the classifier was saved on {engine.name}, and would be another one on the ideal "
                "simulator; choose with load(path, sampler=...) or with_options(sampler=...), "
                "where None is the ideal simulator"
            )

    def _flat_inputs(self, X: InputsLike, columns: list[str] | None = None) -> Inputs:
        ordered = matched_to(self._columns if columns is None else columns, X, self._model)
        inputs = read_inputs(ordered, self._model)
        return inputs.take(np.arange(len(inputs)))


_CERTIFY_DEFAULTS = SmoothedClassifier.certify.__kwdefaults__ or {}
_PREDICT_DEFAULTS = SmoothedClassifier.predict.__kwdefaults__ or {}
_BARE_DEFAULTS = SmoothedClassifier.certify_bare.__kwdefaults__ or {}
_FIT_DEFAULTS = SmoothedClassifier.fit.__kwdefaults__ or {}


def _with_defaults(
    method: str, options: dict[str, Any], defaults: dict[str, Any]
) -> dict[str, Any]:
    """The keywords of a method, for another one that takes the same."""
    if unknown := sorted(options.keys() - defaults.keys()):
        raise TypeError(
            f"{unknown[0]!r} is not an option of {method}, which takes {', '.join(defaults)}; set "
            "shots or the sampler with clf.with_options(...)"
        )
    return defaults | options


def _certify_options(keywords: dict[str, Any]) -> CertifyOptions:
    return CertifyOptions(**{each.name: keywords[each.name] for each in fields(CertifyOptions)})


def _asked_copies(copies: int | str, pass_manager: PassManager | None) -> Copies:
    if not isinstance(copies, str):
        return Copies(whole_number("copies", copies), stays=pass_manager is not None)
    if copies != "auto":
        raise ValueError(f'copies must be a whole number or "auto", got {copies!r}')
    return Copies("auto")
