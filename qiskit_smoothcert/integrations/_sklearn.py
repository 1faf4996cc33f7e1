"""A smoothed classifier as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._arrays import Floats
from .._classifier import SmoothedClassifier
from .._results.certificates import Certificates
from .._streams import Purpose, sampler_seed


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
        num_samples: The most draws for one prediction.

    Attributes:
        classifier_: The fitted :class:`.SmoothedClassifier`.
        classes_: The labels, sorted.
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
        num_samples: int = 1000,
    ) -> None:
        self.classifier = classifier
        self.sigma = sigma
        self.optimizer = optimizer
        self.iterations = iterations
        self.robustness = robustness
        self.batch_size = batch_size
        self.frozen = frozen
        self.num_samples = num_samples

    def fit(self, X: Any, y: Any) -> Self:
        """Train a copy of the classifier."""
        if not isinstance(self.classifier, SmoothedClassifier):
            raise TypeError(
                f"classifier must be a SmoothedClassifier, got {type(self.classifier).__name__}; "
                "wrap the circuit, as in SklearnClassifier(SmoothedClassifier(circuit, ...))"
            )
        if np.ndim(y) == 2 and np.shape(y)[1] > 1:
            raise ValueError("scikit-learn takes one-hot y for several labels; pass y.argmax(1)")
        validate_data(self, X, y, skip_check_array=True)
        start = self.classifier.with_options(
            **({} if self.sigma is None else {"sigma": self.sigma})
        )
        self.classifier_ = start.fit(
            X,
            y,
            optimizer=self.optimizer,
            iterations=self.iterations,
            robustness=self.robustness,
            batch_size=self.batch_size,
            frozen=self.frozen,
            progress=False,
        )
        self.classes_ = np.sort(self.classifier_.classes)
        return self

    def predict(self, X: Any) -> Any:
        """The smoothed classifier's labels."""
        return self._fitted_for(X).predict(X, num_samples=self.num_samples, progress=False)

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of ``num_samples`` votes, in the order of ``classes_``."""
        fitted = self._fitted_for(X)
        # Draws of its own, so that a search on this score does not see those of a certificate.
        voter = fitted.with_options(seed=sampler_seed(fitted.seed, Purpose.PREDICTION))
        result = voter.certify(X, num_samples=self.num_samples, alpha=0.5, progress=False)
        return np.asarray(result.data.counts[:, np.argsort(result.classes)] / self.num_samples)

    def certify(self, X: Any, **options: Any) -> Certificates:
        """See :meth:`.SmoothedClassifier.certify`. In a pipeline, transform ``X`` first."""
        return self._fitted_for(X).certify(X, **options)

    def _fitted_for(self, X: Any) -> SmoothedClassifier:
        check_is_fitted(self, "classifier_")
        validate_data(self, X, reset=False, skip_check_array=True)
        return self.classifier_
