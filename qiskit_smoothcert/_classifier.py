"""`SmoothedClassifier`, the package's front door.

It checks what the user passes and delegates: a `build_model` says what is classified, a `Runner`
where it runs, and `Certification` and `Fit` do the work. Its public names and defaults are
released, and must not change.
"""

import copy
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BasePrimitiveJob, PrimitiveResult

from ._circuits.flatten import check_pass_manager
from ._engines.base import Copies
from ._engines.runner import Runner
from ._engines.select import build_runner, compiler_for
from ._engines.simulator import NoisySimulator
from ._execution.execute import Run
from ._execution.job import Job
from ._execution.streams import Purpose, Seed
from ._methods import search
from ._methods import stress as stress_test
from ._methods.advice import Advice, advise_for_executions, advise_for_tolerance
from ._methods.bare import certify_bare, plan_bare
from ._methods.certify import Certification, CertifyOptions, prediction_procedure
from ._methods.cost import Plan, plan_certification, price
from ._methods.draws import bare_scores
from ._methods.evidence import EvidenceCollector
from ._model import labels
from ._model.arguments import per_site, read_theta, warn_of_misordered_weights
from ._model.building import build_model
from ._model.error_models import ERROR_MODELS
from ._model.head import HeadFunction
from ._model.inputs import Inputs, fitted_columns, matched_to, read_inputs
from ._model.model import Model
from ._model.pubs import InputTable, Pub, read_pubs
from ._model.readout import ObservableReadout
from ._model.sites import SiteChoice
from ._notes import warn
from ._numbers import Floats, one_of, real_number, resolve_seed, whole_number
from ._results.bare import BareCertificates, FoundErrors
from ._results.certificates import Certificates
from ._storage import classifier as _classifier_file
from ._storage.files import FilePath
from .training import History
from .training._loop import Fit, planned_batches
from .training._options import FitOptions

_RUNNER_OPTIONS = ("sampler", "shots", "pass_manager", "pool", "draws_per_job", "copies")
_MODEL_OPTIONS = ("noise_on", "sites", "theta", "sigma", "seed")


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
        sigma: The standard deviation of the noise in radians, for all sites or for each. A site
            with sigma 0 is not smoothed.
        noise_on: ``"parameters"`` for a noise site on each weight, ``"angles"`` on each gate angle,
            ``"pulses"`` on each physical rotation of a circuit compiled for a device, and
            ``"calibration"`` on each qubit's drive amplitude and each coupler's phases.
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
        interpret: Callable[[int], Any] | None = None,
        num_classes: int | None = None,
        observables: Any = None,
        theta: Any = None,
        sigma: Any = 0.1,
        noise_on: str = "parameters",
        shots: int | str | None = "auto",
        sampler: Any = None,
        pass_manager: Any = None,
        pool: Executor | None = None,
        seed: int | None = None,
        sites: SiteChoice = None,
        draws_per_job: int | None = None,
        copies: int | str = 1,
        head: HeadFunction | None = None,
    ) -> None:
        check_pass_manager(pass_manager)
        one_of("noise_on", noise_on, ERROR_MODELS)
        spec = build_model(
            circuit,
            input_params=input_params,
            interpret=interpret,
            num_classes=num_classes,
            observables=observables,
            head=head,
        )
        self._classes: labels.Labels | None = None
        self._history: History | None = None
        self._columns: list[str] = []
        self._seed = Seed(resolve_seed(seed), given=seed is not None)
        self._set_up(
            spec.with_sites(noise_on, sites, pass_manager or compiler_for(spec, noise_on, sampler)),
            theta,
            sigma,
            sampler=sampler,
            shots=shots,
            pass_manager=pass_manager,
            pool=pool,
            draws_per_job=draws_per_job,
            copies=_asked_copies(copies),
        )
        self._require_a_device_for_copies()

    def _set_up(self, spec: Model, theta: Any, sigma: Any, **where: Any) -> None:
        self._spec, self._model, self._where = spec, spec, where
        self.theta, self.sigma = theta, sigma
        self._runner = build_runner(spec, **where)
        where["copies"] = self._runner.copies

    def _require_a_device_for_copies(self) -> None:
        """Copies that were only carried over may wait for a device, but new ones must have it."""
        if self._runner.copies.asked != 1 and not self.layouts:
            raise ValueError(
                f"copies need a device to lie on, but {self._runner.engine.info.name} is none; "
                "pass a backend or NoisySimulator(backend) as the sampler, or leave copies out"
            )

    @property
    def theta(self) -> Floats | None:
        """The weights, or ``None`` until they are set or fitted."""
        return self._theta

    @theta.setter
    def theta(self, theta: Any) -> None:
        unset = theta is None and self._model.weights
        known = getattr(self, "_theta", None)
        self._theta = None if unset else read_theta(theta, self._model)
        warn_of_misordered_weights(theta, self._model, known)

    @property
    def sigma(self) -> Floats:
        """The standard deviation at each of :attr:`sites`."""
        return self._sigma

    @sigma.setter
    def sigma(self, sigma: Any) -> None:
        self._sigma = per_site("sigma", sigma, self._model.site_names)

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

        Unless ``copies`` is 1, they are saved, and kept on any sampler for the same device until
        ``copies``, ``noise_on`` or ``pass_manager`` is given anew.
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
        """
        if unknown := sorted(set(options) - {*_RUNNER_OPTIONS, *_MODEL_OPTIONS}):
            raise TypeError(
                f"with_options takes {', '.join(_RUNNER_OPTIONS + _MODEL_OPTIONS)}, not "
                f"{unknown[0]!r}; build a new classifier to change anything else"
            )
        where = {name: options.get(name, self._where[name]) for name in _RUNNER_OPTIONS}
        check_pass_manager(where["pass_manager"])
        compiler = where["pass_manager"]
        noise_on = one_of("noise_on", options.get("noise_on", self._spec.noise_on), ERROR_MODELS)
        stays = noise_on == self._spec.noise_on
        may_not_fit = where["sampler"] is not self._where["sampler"] if stays else compiler is None
        recompiles = False
        if may_not_fit and options.get("pass_manager") is None:
            start = self._spec if stays else self._spec.as_written
            if (own := compiler_for(start, noise_on, where["sampler"])) is not None:
                options["pass_manager"], compiler, recompiles = own, own, stays
        spec = self._spec.varied(options, compiler)
        if "copies" in options or not stays or "pass_manager" in options:
            where["copies"] = _asked_copies(options.get("copies", self._runner.copies.asked))
        sigma = options.get("sigma")
        if "sigma" not in options:
            sigma = self._spec.carried_sigma(self._sigma, spec)
        other = copy.copy(self)
        if "seed" in options:
            other._seed = Seed(resolve_seed(options["seed"]), given=options["seed"] is not None)
        other._set_up(spec, options.get("theta", self._theta), sigma, **where)
        if "copies" in options:
            other._require_a_device_for_copies()
        if recompiles:
            warn(
                f"the circuit's gates do not fit {other._runner.engine.info.name}, so it was "
                "compiled again, and its sites lie on other gates than sigma was set for; check "
                "sites, and learn sigma again with fit(X, y, frozen=True)"
            )
        return other

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        optimizer: Any = "snes",
        classes: Any = None,
        validation: tuple[Any, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Train theta and sigma together, starting from their present values.

        Args:
            X: Rows of features, or quantum states.
            y: A label of any type for each input, or one-hot rows.
            optimizer: ``"snes"``, ``"gradient"`` (built-in simulator only), or their settings from
                :mod:`qiskit_smoothcert.training`.
            classes: The labels in the order of the class indices. By default, integers below the
                number of classes are the indices, and other labels are sorted.
            validation: Held-out ``(X, y)``, scored during training.
            **options: ``tolerance``, ``iterations``, ``robustness``, ``objective``, ``batch_size``,
                ``frozen``, ``patience``, ``checkpoint``, ``callback``, ``budget`` and ``progress``;
                see :doc:`/training`.
        """
        settings = FitOptions(optimizer=optimizer, **options)
        fit, names, columns = self._checked_fit(X, y, classes, validation, settings)
        theta, self.sigma, self._history = fit.perform()
        self._theta = read_theta(theta, self._model)
        self._classes, self._columns = names, columns
        return self

    def predict(
        self,
        X: Any,
        *,
        num_samples: int = 1000,
        alpha: float = 0.001,
        rule: str = "votes",
        return_abstained: bool = False,
        error: Any = None,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> Any:
        """The smoothed classifier's labels. Each input stops drawing once its winner is clear.

        Args:
            X: The inputs.
            num_samples: The most draws for an input. One that is still unclear then gets the label
                with the top count, and counts as abstained.
            alpha: The probability that an input is not abstained and yet gets a label other than
                the smoothed classifier's.
            rule: ``"votes"``, or ``"mean"`` to average the class probabilities.
            return_abstained: Whether to return ``(labels, abstained)``. Otherwise an abstention
                gives a warning.
            error: An error in radians to add at the sites, to try a certificate out: one value
                for each site, with leading axes that broadcast against the inputs.
            journal: As for :meth:`certify`.
            budget: As for :meth:`certify`.
            progress: As for :meth:`certify`.
        """
        pub, table = self._under_error(self._pub(X), error)
        procedure = prediction_procedure(self._runner, num_samples, alpha, rule)
        run = self._new_run(budget)
        collector = EvidenceCollector(
            self._runner, table, procedure, Purpose.PREDICTION, run, journal
        )
        decision = collector.collect(progress).decision
        if not return_abstained and (unclear := np.count_nonzero(decision.abstained)):
            warn(
                f"predict abstained on {unclear} of {pub.size} inputs, whose labels are only the "
                "top count and may not be the smoothed classifier's; pass return_abstained=True to "
                "see which, or raise num_samples"
            )
        predicted = self.classes[decision.label.reshape(pub.shape)]
        return (predicted, decision.abstained.reshape(pub.shape)) if return_abstained else predicted

    def probabilities(self, X: Any, theta: Any = None, *, error: Any = None) -> Floats:
        """The bare circuit's class probabilities, or expectations, with shape (inputs, classes).

        They are exact on the built-in simulator, and estimated from :attr:`shots` on a sampler.
        A single observable with expectation ``E`` gives the two columns ``-E`` and ``E``.
        With a ``head``, they are the class scores that it makes of these.
        ``error`` is added at the sites, as in :meth:`predict`.
        """
        pub, table = self._under_error(self._pub(X, theta), error)
        warn_of_misordered_weights(theta, self._model, self._theta)
        return bare_scores(self._runner.single, table, self._seed).reshape(*pub.shape, -1)

    def certify(
        self,
        X: Any,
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
        tolerance: Any = None,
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
                inputs that were not decided abstain.
            progress: Whether to show a progress bar; by default, on long work that is watched.
            tolerance: Only decide, with just enough draws, whether errors up to this size on all
                sites at once are covered. It takes the forms of :meth:`.Certificates.covers_error`.
        """
        options = CertifyOptions(
            num_samples=num_samples, alpha=alpha, method=method, target_radius=target_radius,
            journal=journal, precision=precision, bound=bound, rule=rule,
            simultaneous=simultaneous, budget=budget, progress=progress, tolerance=tolerance,
        )  # fmt: skip
        pubs, run = [self._pub(X)], self._new_run(budget)
        return Certification(self._runner, pubs, options, self.classes, run).perform()[0]

    def certify_bare(
        self,
        X: Any,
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
        """
        pub, run = self._pub(X), self._new_run(budget)
        return certify_bare(self._bare_runner(), pub, self.classes, run, alpha, journal, progress)

    def find_error(
        self,
        X: Any,
        smoothed: bool = False,
        *,
        max_size: float = math.pi,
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
            max_size: The largest error to try on any site, in the units of a tolerance.
            num_samples: If ``smoothed``, the most draws for each prediction. More of them can
                confirm an error that is nearer to the boundary.
            alpha: If ``smoothed``, the most probability that an input's error is reported and
                does not change its answer.
            rule: If ``smoothed``, as for :meth:`predict`.
            progress: As for :meth:`certify`.
        """
        runner = self._runner if smoothed else self._bare_runner()
        return search.find_error(
            runner, self._pub(X), self.classes, self._seed, smoothed=bool(smoothed),
            max_size=max_size, num_samples=num_samples, alpha=alpha, rule=rule, progress=progress,
        )  # fmt: skip

    def run(self, pubs: Iterable[tuple[Any, ...]], **options: Any) -> BasePrimitiveJob:
        """Certify in the background, as a Qiskit primitive.

        Everything is checked, and the model copied, before this returns.

        Args:
            pubs: Tuples ``(X,)``, ``(X, theta)`` or ``(X, theta, sigma)``. The last axes are
                features, weights and sites; the leading axes broadcast.
            **options: Those of :meth:`certify`.

        Returns:
            A job that can be cancelled. Its result has one :class:`Certificates` for each PUB.
        """
        checked = read_pubs(pubs, self._model, self._theta, self._sigma, self._columns)
        settings = CertifyOptions.of(options, _CERTIFY_DEFAULTS)
        run = self._new_run(settings.budget)
        certification = Certification(self._runner, checked, settings, self.classes, run)
        return Job(lambda: PrimitiveResult(certification.perform(), {"version": 2}), run.cancelled)

    def plan(self, X: Any, *, bare: bool = False, **options: Any) -> Plan:
        """What :meth:`certify` would cost at most with these options. Nothing is submitted.

        With ``bare=True`` it is the cost of :meth:`certify_bare`.
        """
        table = InputTable.of(self._model, [self._pub(X)])
        if bare:
            return plan_bare(self._runner.single, table, options)
        settings = CertifyOptions.of(options, _CERTIFY_DEFAULTS)
        procedure = settings.procedure(self._runner, table)
        return plan_certification(self._runner, table, procedure, self.seed)

    def plan_fit(
        self, X: Any, *, validation: tuple[Any, Any] | None = None, **options: Any
    ) -> Plan:
        """What :meth:`fit` would cost at most with these options. Nothing is submitted."""
        columns, data = fitted_columns(X, self._model, self._columns), {}
        for purpose, (rows, _) in _by_purpose((X, None), validation).items():
            inputs = self._flat_inputs(rows, columns)
            data[purpose] = inputs, np.zeros(len(inputs), dtype=np.int64)
        return price(self._runner, planned_batches(self._runner, data, FitOptions(**options)), None)

    def advise(
        self,
        X: Any,
        *,
        executions: int | None = None,
        alpha: float = 0.001,
        tolerance: Any = None,
        budget: float | None = None,
    ) -> Advice:
        """Choose the settings for :meth:`certify` from a simulated pilot. Nothing is submitted.

        With ``tolerance`` and ``budget``, it chooses sigma's scale, shots, copies and draws under
        the noise of the sampler's device. With ``executions``, it only splits them between draws
        and shots, on a noiseless simulator.

        Args:
            X: The inputs that are to be certified; of many, the pilot uses some.
            executions: The total that can be paid for: inputs times draws times shots.
            alpha: As for :meth:`certify`.
            tolerance: As for :meth:`certify`.
            budget: The most QPU seconds that the call may take, even if no input stops early.
        """
        given = executions is not None, tolerance is not None, budget is not None
        if given not in ((True, False, False), (False, True, True)):
            raise TypeError(
                "advise takes either tolerance and budget, as in advise(X, tolerance=0.02, "
                "budget=30), or executions alone"
            )
        table = InputTable.of(self._model, [self._pub(X)])
        level = real_number("alpha", alpha, below=1)
        if executions is not None:
            total = whole_number("executions", executions)
            return advise_for_executions(self._runner, table, total, level, self._seed)
        asked = {"alpha": level, "tolerance": tolerance, "budget": real_number("budget", budget)}
        options = CertifyOptions.of(asked, _CERTIFY_DEFAULTS)
        return advise_for_tolerance(self._runner, table, options, self._seed)

    def stress_test(
        self,
        X: Any,
        y: Any,
        tau: Any,
        *,
        trials: int = 20,
        num_samples: int = 200,
        progress: bool | None = None,
    ) -> stress_test.StressTest:
        """Inject Gaussian angle errors, and compare the bare circuit with the smoothed classifier.

        Args:
            X: The inputs.
            y: Their true labels.
            tau: The standard deviation of the errors in radians, for all sites or for each.
            trials: How many faulty devices to simulate; each keeps one error for all inputs.
            num_samples: The most draws for one smoothed prediction.
            progress: As for :meth:`certify`.
        """
        table = InputTable.of(self._model, [self._pub(X)])
        return stress_test.stress_test(
            self._runner,
            table,
            labels.class_indices(y, self.classes, len(table)),
            per_site("tau", tau, self._model.site_names),
            trials=whole_number("trials", trials, least=2),
            prediction=prediction_procedure(self._runner, num_samples, 0.001, "votes"),
            seed=self._seed,
            progress=progress,
        )

    def save(self, path: FilePath) -> None:
        """Write the circuit, readout, theta, sigma and classes to one versioned JSON file.

        The sampler, pass manager and pool are not saved, so the file holds no credential.
        """
        # A count that "auto" resolved to is kept, since other shots make another classifier.
        shots = self._where["shots"] if self.shots is None else self.shots
        _classifier_file.write(
            path,
            _classifier_file.SavedClassifier(
                self._spec, self._theta, self._sigma, self._classes, shots, self._seed,
                self._history, self._columns, self._runner.copies,
            ),
        )  # fmt: skip

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        sampler: Any = None,
        interpret: Callable[[int], Any] | None = None,
        head: HeadFunction | None = None,
    ) -> Self:
        """Read a file that :meth:`save` wrote.

        Args:
            path: The file.
            sampler: Where the classifier is to run.
            interpret: The original function, needed only if more than 20 bits are measured.
            head: The original function, if the classifier has one. The file holds only its values
                on some probes, against which it is checked.
        """
        saved, loaded = _classifier_file.read(path, interpret), cls.__new__(cls)
        loaded._classes, loaded._history, loaded._seed = saved.classes, saved.history, saved.seed
        loaded._columns, loaded._theta = saved.columns, saved.theta
        where = dict.fromkeys(_RUNNER_OPTIONS) | {"sampler": sampler, "shots": saved.shots}
        where["copies"] = saved.copies
        if saved.shots is None and not isinstance(sampler, NoisySimulator | None):
            raise ValueError(
                f"{path} holds a classifier with exact votes, which no sampler gives; use "
                "SmoothedClassifier.load(path).with_options(sampler=sampler, shots=1024)"
            )
        spec = _classifier_file.with_head(saved.spec, head, path)
        loaded._set_up(spec, saved.theta, saved.sigma, **where)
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
        sites = model.noise_on + (" sites" if model.error_model.calibrated else "")
        return (
            f"<SmoothedClassifier: {len(model.input_qubits)} qubits, {len(model.features)} "
            f"features, {len(model.weights)} weights, {model.voter.num_classes} classes, "
            f"noise on {len(model.sites)} {sites}, {self._runner.engine.info.name}>"
        )

    def _pub(self, X: Any, theta: Any = None) -> Pub:
        X = matched_to(self._columns, X, self._model)
        pub = Pub.of(self._model, X, self._theta if theta is None else theta, self._sigma)
        return pub if pub.shape else Pub(pub.inputs, pub.theta, pub.sigma, (1,))

    def _bare_runner(self) -> Runner:
        """It has one copy, and a built-in simulator need not estimate observables from shots."""
        if (
            isinstance(self._model.readout, ObservableReadout)
            and not self._runner.engine.info.exact
        ):
            where: dict[str, Any] = self._where | {"shots": None}
            with suppress(ValueError):
                return build_runner(self._model, **where).single
        return self._runner.single

    def _under_error(self, pub: Pub, error: Any) -> tuple[Pub, InputTable]:
        given = 0.0 if error is None else error
        errors = per_site("error", given, self.sites, leading_axes=True, signed=True)
        pub = pub.against(errors)
        return pub, replace(InputTable.of(self._model, [pub]), error=pub.flat(errors))

    def _flat_inputs(self, X: Any, columns: list[str] | None = None) -> Inputs:
        ordered = matched_to(self._columns if columns is None else columns, X, self._model)
        inputs = read_inputs(ordered, self._model)
        return inputs.take(np.arange(len(inputs)))

    def _checked_fit(
        self, X: Any, y: Any, classes: Any, validation: Any, options: FitOptions
    ) -> tuple[Fit, labels.Labels, list[str]]:
        """A fit that is ready to be performed, with the classes and columns that it would set."""
        run, readout, given = (
            self._new_run(options.budget),
            self._model.voter,
            labels.read_labels(y),
        )
        if classes is None:
            names = labels.infer_classes(given, readout, self._classes)
        else:
            names = labels.given_classes(classes, readout)
        columns, data = fitted_columns(X, self._model, self._columns), {}
        for purpose, (rows, truth) in _by_purpose((X, given), validation).items():
            inputs = self._flat_inputs(rows, columns)
            data[purpose] = inputs, labels.class_indices(truth, names, len(inputs))
        labels.check_reachable(data[Purpose.TRAINING][1], names, readout)
        theta = None if self._theta is None else read_theta(self._theta, self._model)
        sigma = per_site("sigma", self._sigma, self._model.site_names)
        return Fit(self._runner, data, theta, sigma, options, run), names, columns

    def _new_run(self, budget: float | None) -> Run:
        if budget is not None and not (engine := self._runner.engine.info).queued:
            raise ValueError(
                f"budget counts QPU seconds, but {engine.name} is not a device; leave it out, "
                "or rehearse with a fake backend as the sampler"
            )
        # Physical sites and layouts depend on the calibration, and a head's digits on the machine.
        varies = self._spec.uncompiled or self._runner.copies.layouts or self._model.head
        save = self.save if varies else None
        return Run(self._seed, None if budget is None else real_number("budget", budget), save)


_CERTIFY_DEFAULTS = SmoothedClassifier.certify.__kwdefaults__ or {}


def _asked_copies(copies: Any) -> Copies:
    if isinstance(copies, str) and copies != "auto":
        raise ValueError(f'copies must be a whole number or "auto", got {copies!r}')
    return Copies(copies if isinstance(copies, str) else whole_number("copies", copies))


def _by_purpose(training: tuple[Any, Any], validation: Any) -> dict[Purpose, Any]:
    if validation is None:
        return {Purpose.TRAINING: training}
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError(f"validation must be a pair (X, y), got {validation!r:.60}")
    return {Purpose.TRAINING: training, Purpose.VALIDATION: validation}
