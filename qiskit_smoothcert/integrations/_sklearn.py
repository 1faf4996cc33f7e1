"""A smoothed classifier as a scikit-learn estimator.

scikit-learn's tools call it, and rely on its conventions: `classes_` are the labels of y,
``predict`` is the argmax of ``predict_proba``, and a row's answer does not depend on the others.
Agreeing with a certificate comes first, so ``predict`` may give a class that y lacked.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .._classifier import SmoothedClassifier
from .._execution.streams import Purpose, sampler_seed
from .._methods.certify import PREDICTION_DRAWS, default_draws
from .._model.inputs import Inputs
from .._model.labels import Labels, class_indices, read_labels
from .._model.pubs import InputTable
from .._model.readout import OutcomeReadout
from .._numbers import Floats, Ints
from .._results.certificates import Certificates
from ..stats._ellipsoid import two_largest

_OPTIONS = ("shots", "sampler", "noise_on", "sites", "copies", "pass_manager", "seed")
_SAME = "same"  # None has a meaning of its own for most of those options.
_CLEAR_LEAD = 3.5  # In standard deviations. The loser gets such a lead once in 4000 times.


class SklearnClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Makes a :class:`.SmoothedClassifier` work in pipelines, cross-validation and searches.

    Args:
        classifier: The starting point of every fit; it is never changed. For an honest
            cross-validation it must not have been trained on the same data.
        sigma: The first sigma, if not the classifier's.
        optimizer: As for :meth:`.SmoothedClassifier.fit`.
        iterations: Likewise.
        robustness: Likewise.
        batch_size: Likewise.
        frozen: Likewise.
        num_samples: The draws for one prediction. By default 1000, and on a fast built-in simulator
            up to 100,000 for an input whose winner is unclear.
        tolerance: The error to survive, as for :meth:`.SmoothedClassifier.certify`. :meth:`fit`
            trains for it, and :meth:`certify` decides it.
        budget: The most QPU seconds for each fit, prediction and certification on a device.
        shots: As for :meth:`.SmoothedClassifier.with_options`; ``"same"`` is the classifier's.
        sampler: Likewise.
        noise_on: Likewise.
        sites: Likewise.
        copies: Likewise.
        pass_manager: Likewise.
        seed: Likewise.

    Attributes:
        classifier_: The fitted :class:`.SmoothedClassifier`.
        classes_: The labels that occur in ``y``, sorted.
    """

    def __init__(
        self,
        classifier: SmoothedClassifier,
        *,
        sigma: Any = None,
        optimizer: Any = "snes",
        iterations: int | None = None,
        robustness: float = 1.0,
        batch_size: int | None = None,
        frozen: Any = None,
        num_samples: int | None = None,
        tolerance: Any = None,
        budget: float | None = None,
        shots: Any = _SAME,
        sampler: Any = _SAME,
        noise_on: Any = _SAME,
        sites: Any = _SAME,
        copies: Any = _SAME,
        pass_manager: Any = _SAME,
        seed: Any = _SAME,
    ) -> None:
        self.classifier = classifier
        self.sigma = sigma
        self.optimizer = optimizer
        self.iterations = iterations
        self.robustness = robustness
        self.batch_size = batch_size
        self.frozen = frozen
        self.num_samples = num_samples
        self.tolerance = tolerance
        self.budget = budget
        self.shots = shots
        self.sampler = sampler
        self.noise_on = noise_on
        self.sites = sites
        self.copies = copies
        self.pass_manager = pass_manager
        self.seed = seed

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Train a copy of the classifier.

        Args:
            X: The inputs, as for :meth:`.SmoothedClassifier.fit`.
            y: One label for each input.

        Returns:
            This estimator.

        Raises:
            TypeError: If ``classifier`` is not a :class:`.SmoothedClassifier`.
            ValueError: If ``y`` is one-hot, or the data or an option does not suit the classifier.
        """
        if not isinstance(self.classifier, SmoothedClassifier):
            raise TypeError(
                f"classifier must be a SmoothedClassifier, got {type(self.classifier).__name__}; "
                "wrap the circuit, as in SklearnClassifier(SmoothedClassifier(circuit, ...))"
            )
        _check_rows(X, self.classifier)
        validate_data(self, X, y, skip_check_array=True)
        labels = read_labels(y)
        if labels.ndim == 2:
            raise ValueError(
                "scikit-learn takes one-hot y for several labels; pass np.argmax(y, axis=1), or "
                "y.idxmax(axis=1) for a data frame"
            )
        if np.asarray(y).ndim == 2:
            column_or_1d(y, warn=True)
        _check_label_count(labels, self.classifier)
        changes = {} if self.sigma is None else {"sigma": self.sigma}
        for name in _OPTIONS:
            if not isinstance(value := getattr(self, name), str) or value != _SAME:
                changes[name] = value
        start = self.classifier.with_options(**changes)
        self.classifier_ = start.fit(
            X,
            labels,
            optimizer=self.optimizer,
            iterations=self.iterations,
            robustness=self.robustness,
            batch_size=self.batch_size,
            frozen=self.frozen,
            tolerance=self.tolerance,
            budget=self.budget,
            progress=False,
        )
        classes = self.classifier_.classes
        present = np.unique(class_indices(labels, classes, len(labels)))
        self.classes_ = np.sort(classes[present])
        return self

    def predict(self, X: Any) -> Labels:
        """Give the label with the most votes, however narrowly. It never abstains.

        Args:
            X: The inputs, in the form that :meth:`fit` got.

        Returns:
            A label for each input. It is one of ``classes_``, unless a class that ``y`` lacked
            wins, which :meth:`certify` names too.

        Raises:
            sklearn.exceptions.NotFittedError: If :meth:`fit` has not been called.
            ValueError: If ``X`` has other features than it had there.
        """
        counts = self._count_votes(X)
        # A tie goes to the first of classes_, as in the argmax of predict_proba.
        known = self._columns()
        order = np.r_[known, np.setdiff1d(np.arange(counts.shape[-1]), known)]
        labels: Labels = self.classifier_.classes[order[counts[..., order].argmax(axis=-1)]]
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """Give each label's share of the votes that ``num_samples`` draws cast for ``classes_``.

        Args:
            X: The inputs, in the form that :meth:`fit` got.

        Returns:
            A row for each input, with a column for each of ``classes_``. The shares are equal
            where no draw voted for any of them.

        Raises:
            sklearn.exceptions.NotFittedError: If :meth:`fit` has not been called.
            ValueError: If ``X`` has other features than it had there.
        """
        counts = self._count_votes(X)[..., self._columns()]
        counts[~counts.any(axis=-1)] = 1
        return np.asarray(counts / counts.sum(axis=-1, keepdims=True))

    def _columns(self) -> Ints:
        """The classifier's index for each of ``classes_``."""
        return class_indices(self.classes_, self.classifier_.classes, len(self.classes_))

    def _count_votes(self, X: Any) -> Ints:
        fitted = self._check_fitted(X)
        # Draws of its own, so that a search on this score does not see those of a certificate.
        voter = fitted.with_options(seed=sampler_seed(fitted.seed, Purpose.PREDICTION))
        distinct, positions = _remove_repeats(fitted._pub(X).inputs)
        counts = _votes_until_clear(voter, distinct, self.num_samples, self.budget)
        return np.asarray(counts[positions])

    def certify(self, X: Any, **options: Any) -> Certificates:
        """Certify the inputs with the fitted classifier.

        It decides the estimator's ``tolerance``, unless you pass ``tolerance``, ``target_radius``
        or ``precision``. With ``tolerance=None`` it gives whole radii.

        Args:
            X: The inputs, in the form that :meth:`fit` got. In a pipeline, transform them first.
            **options: For :meth:`.SmoothedClassifier.certify`.

        Returns:
            A certificate for each input.

        Raises:
            sklearn.exceptions.NotFittedError: If :meth:`fit` has not been called.
            ValueError: If ``X`` has other features than it had there, or an option is invalid.
        """
        if options.get("target_radius") is None and options.get("precision") is None:
            options.setdefault("tolerance", self.tolerance)
        return self._check_fitted(X).certify(X, **{"budget": self.budget, **options})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # A sampler's shots depend on the other inputs of their job.
        if isinstance(self.classifier, SmoothedClassifier):
            info = self.classifier._runner.engine.info
            has_other_sampler = self.sampler is not None and not isinstance(self.sampler, str)
            tags.non_deterministic = info.queued or not info.exact or has_other_sampler
        return tags

    def _check_fitted(self, X: Any) -> SmoothedClassifier:
        check_is_fitted(self, "classifier_")
        if hasattr(self, "n_features_in_"):
            _check_rows(X, self.classifier_)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self.classifier_


def _check_rows(X: Any, classifier: SmoothedClassifier) -> None:
    """Raise scikit-learn's own errors, which its tools expect. States are no arrays of numbers."""
    if (width := len(classifier._model.features)) and not isinstance(X, Iterator):
        check_array(X, "csr", dtype=float, ensure_2d=width > 1, allow_nd=True, input_name="X")


def _check_label_count(labels: Labels, classifier: SmoothedClassifier) -> None:
    """Refuse spare classes, if the user neither grouped the outcomes nor named them."""
    readout = classifier._model.voter
    if classifier._classes is not None or not isinstance(readout, OutcomeReadout):
        return
    if readout.is_chosen or (table := readout.table) is None or not (np.diff(table) > 0).all():
        return
    found = len(set(labels.tolist()))
    count = max(found, 2)
    if count < len(table):
        raise ValueError(
            f"the circuit's outcomes make {len(table)} classes but y has only {found} labels; "
            f"give the SmoothedClassifier interpret=lambda b: b % {count} or, if y merely "
            "lacks some classes, list them all in its attribute classes"
        )


def _votes_until_clear(
    voter: SmoothedClassifier, X: Any, num_samples: int | None, budget: float | None
) -> Ints:
    """Each input's votes. By default, unclear ones take ten times the draws while that is cheap."""

    def count(inputs: Any, draws: int) -> Ints:
        result = voter.certify(inputs, num_samples=draws, alpha=0.5, budget=budget, progress=False)
        if not result.metadata["complete"]:
            raise RuntimeError(
                "the budget did not pay for every input; raise it, or lower num_samples"
            )
        return np.asarray(result.data.counts)

    if num_samples is not None:
        return count(X, num_samples)
    table = InputTable.of(voter._model, [voter._pub(X)])
    max_draws = default_draws(voter._runner, table, voter._controls(budget))
    draws, counts = PREDICTION_DRAWS, count(X, PREDICTION_DRAWS)
    while draws < max_draws:
        first, second = two_largest(counts)
        unclear = np.flatnonzero(first - second < _CLEAR_LEAD * np.sqrt(first + second))
        if not unclear.size:
            break
        draws *= 10
        counts[unclear] = count(None if X is None else [X[row] for row in unclear], draws)
    return counts


def _remove_repeats(inputs: Inputs) -> tuple[Any, Ints]:
    """X without repeats, which would get draws of their own, and each input's place in it."""
    keys = inputs.features if inputs.states is None else [s.stream_hash for s in inputs.states]
    _, first, positions = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if inputs.states is None:
        distinct = inputs.features[first] if inputs.features.size else None
        return distinct, positions.reshape(inputs.shape or 1)
    return [inputs.states[index].given for index in first], positions.reshape(inputs.shape)
