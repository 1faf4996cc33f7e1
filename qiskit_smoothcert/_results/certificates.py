"""The result of a certification, and the questions that it answers."""

import math
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
from qiskit.primitives import DataBin, PubResult

from .._model.arguments import SiteTable, broadcast_shape, per_site
from .._model.error_models import ERROR_MODELS
from .._model.labels import Labels, class_indices, require_restored
from .._model.noise import Noise
from .._model.sites import AMPLITUDE
from .._model.tolerance import means_device
from .._numbers import Bools, Floats, real_number, whole_number
from .._storage.files import FilePath
from ..stats import _ellipsoid, _over_rotation
from . import report, table
from .applicability import applies_to
from .metrics import Metrics, measure
from .record import Record, read_record, write_record
from .verdict import (
    Verdict,
    ceilings_in_words,
    read_tolerances,
    require_sites_on_pulses,
    verdict_on,
)


class Certificates(PubResult):  # type: ignore[misc]
    """A certified ellipsoid for each input, from :meth:`.SmoothedClassifier.certify`.

    For an input that is not abstained, the smoothed classifier gives ``label`` under every error
    ``delta`` at the noise sites with ``norm(delta / sigma) <= radius``. The probability that a
    certificate is issued and this is false is at most ``metadata["alpha"]``. The norm leaves out
    ``metadata["idle_sites"]``. Under ``noise_on="inputs"``, read each feature's unit for radians.

    ``data`` has, for each input:

    ================= =====================================================================
    ``label``         The top class under ``metadata["rule"]``, also where it abstains.
    ``abstained``     Whether nothing is certified; ``radius`` is then 0.
    ``radius``        R, in units of sigma.
    ``semi_axes``     R * sigma: how far each site alone may be off, in radians. On
                      an amplitude it is the logarithm of a factor.
    ``p_top_lower``   A lower bound on the probability of a vote for ``label``.
    ``p_rival_upper`` An upper bound on that of each other class.
    ``counts``        The votes for each class.
    ``num_samples``   The draws used.
    ``status``        ``"certified"``, ``"refuted"`` (below the target) or ``"undecided"``.
    ================= =====================================================================

    ``metadata`` records all that defines the claim, such as ``shots``, ``theta``, ``sigma``,
    ``sites``, ``fault_rate`` and ``uncovered_gates``. For a device it also has the whole call's
    receipt: ``qpu_seconds``, ``reported_qpu_seconds``, ``started``, ``finished``,
    ``calibrations``, ``layouts`` and ``depth``.
    """

    __slots__ = ("_record",)

    def __init__(self, record: Record) -> None:
        self._record = record
        decision = record.decision
        same = ("abstained", "radius", "p_top_lower", "p_rival_upper", "counts", "num_samples")
        flat = {
            "label": record.classes[decision.label],
            **{name: getattr(decision, name) for name in (*same, "status")},
        }
        # Copies, so that editing `data` or `metadata` cannot change a verdict or a saved file.
        shaped = {name: self._shaped(array) for name, array in flat.items()}
        semi_axes = record.noise.semi_axes(decision.radius)
        shaped["semi_axes"] = semi_axes.reshape(*record.shape, semi_axes.shape[1])
        super().__init__(DataBin(**shaped, shape=record.shape), record.metadata.view())

    @property
    def classes(self) -> Labels:
        """The label of each class, in the order of ``data.counts``."""
        return self._record.classes.copy()

    def contains(self, delta: Any) -> Bools:
        """Whether each input's ellipsoid contains the error ``delta``.

        Args:
            delta: Each site's shift, in the units of sigma's entries: radians, or on an amplitude
                site the logarithm of the factor. It is a scalar for all, a mapping by site or kind
                for some, or an array whose leading axes broadcast against the inputs.

        Returns:
            An array with the shape that the inputs and the leading axes of ``delta`` make.

        Raises:
            ValueError: If ``delta`` does not fit the sites or the inputs.
        """
        return self._noise.covers(self._radius, self._error("delta", delta))

    def covers_error(self, tolerance: Any) -> Verdict:
        """Whether errors up to a tolerance, of either sign, on all sites at once are covered.

        Args:
            tolerance: One size for all sites, one for each, or a mapping by site name or kind, in
                which the rest are 0. It is in radians, but a fraction on amplitude sites.
                ``"device"`` is what the rates that these certificates recorded allow.

        Returns:
            Which inputs are covered, and what the answer leaves out.

        Raises:
            ValueError: If the tolerance does not fit the sites or the inputs.
        """
        if means_device(tolerance, "tolerance"):
            metadata, covered = self._record.metadata, self._record.covers(tolerance)
            error = f"Every error that {table.rates_of(metadata)} allow"
            return verdict_on(metadata, error, self._shaped(covered), ceilings_in_words(metadata))
        kinds, noise = self._record.metadata.shown_kinds, self._noise
        sizes = read_tolerances(tolerance, self._record.metadata)
        broadcast_shape("tolerance", sizes, self._record.shape)
        size = table.sizes_in_words(sizes, kinds)
        if sizes.min() < sizes.max() and len(set(kinds)) == 1:
            size = f"the given size, from {size},"
        covered = noise.covers(self._radius, noise.worst_error(sizes))
        return self._verdict(f"An error of {size} on {self._all_sites}", covered)

    def applies_to(self, classifier: Any) -> Verdict:
        """For which inputs these certificates are about a classifier on its engine as it is now.

        Those under ``fault_rate="device"`` apply to every device that runs the same circuit on the
        same qubits, and whose rates of today are within what was certified. All others apply only
        to the engine that cast their votes, with the same noise. No job is sent.

        Args:
            classifier: A :class:`SmoothedClassifier`.

        Returns:
            Which inputs are certified there. Its first notes say what differs.

        Raises:
            TypeError: If it is no classifier.
            ValueError: If it was loaded without a sampler.
        """
        if not hasattr(classifier, "_require_a_sampler"):
            raise TypeError(
                f"applies_to takes a SmoothedClassifier, got {type(classifier).__name__}; for a "
                "device, pass clf.with_options(sampler=backend)"
            )
        classifier._require_a_sampler()
        settings = classifier.theta, classifier.sigma, classifier.classes
        return applies_to(self._record, classifier._runner, *settings)

    def largest_error(self) -> Floats:
        """For each input, the largest tolerance that is covered on every site at once.

        Returns:
            The tolerances, in the shape of the inputs; 0 where it abstains.
        """
        return self._noise.largest_tolerance(self._radius)

    def covers_over_rotation(self, fraction: Any) -> Verdict:
        """Whether scaling all sites by one common factor within ``1 ± fraction`` is covered.

        Such a factor scales the smoothing noise too, so this uses the exact formula for it and not
        the ellipsoid.

        Under ``noise_on="calibration"`` it is about the drive pulses, and each qubit may have a
        factor of its own. ``fraction`` may then also be one for each amplitude site, or a mapping.

        Args:
            fraction: The relative error, such as 0.01 for 1%.

        Returns:
            Which inputs are covered, and what the answer leaves out.

        Raises:
            ValueError: If a site has sigma 0, a gate angle is not proportional to its sites, or
                the circuit was compiled to drive pulses that have no sites.
        """
        if ERROR_MODELS[self._record.metadata.noise_on].on_features:
            raise ValueError(
                "over-rotation moves gates, but these sites are features; ask covers_error, or "
                'certify with noise_on="angles"'
            )
        require_sites_on_pulses(self._record.metadata)
        if ERROR_MODELS[self._record.metadata.noise_on].calibrated:
            return self._covers_amplitudes(fraction)
        fraction = real_number("fraction (0.01 for 1%)", fraction, zero=True, below=1)
        record, decision = self._record, self._record.decision
        if angle := record.metadata.disproportionate_angle:
            raise ValueError(
                f"the angle of {angle} is not known to be proportional to its weights, so scaling "
                'them may differ from over-rotating the gate; certify with noise_on="angles"'
            )
        if not (smoothed := record.sigma.all(axis=0) | record.idle).all():
            site = record.metadata.sites[np.argmin(smoothed)]
            raise ValueError(
                f"over-rotation moves every site, but {site} has sigma 0; give it a positive "
                "sigma, or leave it out with sites="
            )
        covered = _over_rotation.covers_over_rotation(
            decision.p_top_lower,
            decision.p_rival_upper,
            record.angle_lengths,
            int(np.count_nonzero(~record.idle)),
            fraction,
        )
        error = f"Over- or under-rotation of {self._all_sites} by {100 * fraction:g}%"
        return self._verdict(error, self._shaped(covered & ~decision.abstained))

    def gaussian_coverage(self, tau: Any) -> Floats:
        """For each input, a lower bound on the chance that a random device error is covered.

        Args:
            tau: The standard deviation of the error in radians, for all sites or for each. The
                error is independent between sites and stays fixed during a prediction.

        Returns:
            The bounds, in the shape of the inputs.

        Raises:
            ValueError: If ``tau`` is negative, or does not fit the sites or the inputs.
        """
        alpha = self._record.procedure.alpha
        tau = self._error("tau", tau)
        if (tau < 0).any():
            raise ValueError(f"tau is a standard deviation and must not be negative: {tau.min()}")
        noise = self._noise
        return _ellipsoid.gaussian_coverage(self._radius, noise.sigma, noise.counted(tau), alpha)

    def sensitive_sites(self, count: int = 5) -> dict[str, float]:
        """The sites that tolerate the least, with their mean semi-axis.

        That is in radians, but a fraction on amplitude sites.
        Sites differ only by their sigma, so this is informative after sigma has been trained.

        Args:
            count: How many to list. Inert sites are left out.

        Returns:
            The semi-axis by site name, the smallest first.
        """
        record = self._record
        semi_axes = record.noise.tolerated_alone(record.decision.radius).mean(axis=0)
        order = np.lexsort((record.sigma.mean(axis=0), semi_axes))
        ranked = order[~record.inert[order]][: whole_number("count", count)]
        return {record.metadata.sites[site]: float(semi_axes[site]) for site in ranked}

    def certified_accuracy(self, y: Any, radius: float = 0.0, *, tolerance: Any = None) -> float:
        """The share of inputs that are right and certified, to ``radius`` or to ``tolerance``.

        Args:
            y: The true labels.
            radius: The least R that counts.
            tolerance: An error that must be covered too, as for :meth:`covers_error`.

        Returns:
            A share between 0 and 1.

        Raises:
            ValueError: If ``y`` does not have one of the classes for each input.
        """
        return float(self._certified_correct(y, radius, tolerance).mean())

    def population_accuracy(
        self, y: Any, radius: float = 0.0, *, confidence: float = 0.95, tolerance: Any = None
    ) -> float:
        """A lower bound on the share of the population that is right and robust to ``radius``.

        A ``tolerance`` may take the radius's place. The inputs must be an independent random
        sample of that population.

        Args:
            y: The true labels.
            radius: The least R that counts.
            confidence: The least probability that the bound holds.
            tolerance: An error that must be covered too, as for :meth:`covers_error`.

        Returns:
            A share between 0 and 1.

        Raises:
            ValueError: If the certificates are for several theta or sigma, or ``y`` does not fit.
        """
        gamma = 1 - real_number("confidence", confidence, below=1)
        record, passed = self._record, self._certified_correct(y, radius, tolerance)
        if not record.has_one_classifier:
            raise ValueError(
                "these certificates are for several theta or sigma, so they are not one sample of "
                "one classifier; certify each in its own PUB"
            )
        alpha = record.procedure.alpha
        return float(_ellipsoid.population_accuracy(passed.sum(), passed.size, alpha, gamma))

    def metrics(self, y: Any, *, include_inert: bool = False) -> Metrics:
        """Accuracy and the size of the ellipsoids, as means over the inputs.

        Args:
            y: The true labels.
            include_inert: Whether to count sites that cannot affect the outcome. Any sigma is free
                for those, so they inflate the figures.

        Returns:
            The figures of Tecot, Luo and Hsieh, and the smallest semi-axis.

        Raises:
            ValueError: If ``y`` does not have one of the classes for each input.
        """
        record = self._record
        left_out = record.inert & (not include_inert)
        return measure(record, self._correct(y), left_out)

    def to_table(self) -> dict[str, Any]:
        """Columns with one entry for each input: ``pandas.DataFrame(result.to_table())``.

        Returns:
            Flat arrays by name, with the inputs in row-major order. On amplitude sites, a
            semi-axis and a tolerance are fractions.
        """
        return table.columns(self._record)

    def save(self, path: FilePath) -> None:
        """Write a JSON file with the raw counts, from which anyone can recompute each radius.

        Args:
            path: The file to write.

        Raises:
            OSError: If it cannot be written. An existing file then stays as it was.
            ValueError: If the labels are objects that could not be restored.
        """
        write_record(self._record, path)

    def save_report(self, path: FilePath, y: Any = None, *, title: str | None = None) -> None:
        """Write one self-contained HTML page that explains these certificates to a reader.

        It has the verdict, what is not covered, the figures, the inputs and the receipt. The
        figures need the ``plot`` extra. It cannot be loaded again, so also call :meth:`save`.

        Args:
            path: The page to write.
            y: The true labels, without which the page says nothing about accuracy.
            title: The page's heading, such as the name of the model and of the data.
        """
        report.write_report(self._record, None if y is None else self._correct(y), path, title)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved file, and check that every certificate follows from its counts.

        This checks the arithmetic, not that the votes were honestly taken.

        Args:
            path: A file that :meth:`save` wrote, in this release or an earlier one.

        Returns:
            Certificates that answer as the saved ones did.

        Raises:
            ValueError: If one does not, or the file is truncated, foreign or too new.
        """
        record = read_record(path)
        require_restored(record.classes, path)
        return cls(record)

    def __repr__(self) -> str:
        return table.as_text(self._record)

    def _repr_html_(self) -> str:
        return table.as_html(self._record)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record,)

    def _shaped(self, flat: Any) -> Any:
        return np.array(flat).reshape((*self._record.shape, *flat.shape[1:]))

    @property
    def _radius(self) -> Floats:
        return self._record.decision.radius.reshape(self._record.shape)

    @property
    def _noise(self) -> Noise:
        """With sigma in the PUB's shape, so that errors broadcast against the inputs."""
        return replace(self._record.noise, sigma=self._record.metadata.sigma)

    @property
    def _sites(self) -> SiteTable:
        return self._record.metadata.sites, self._record.metadata.site_kinds

    @property
    def _all_sites(self) -> str:
        """In words that say what a site is: an error in a weight is not one in its gates."""
        metadata = self._record.metadata
        kind, count = ERROR_MODELS[metadata.noise_on].site_noun, len(metadata.sites)
        return f"1 {kind}" if count == 1 else f"{count} {kind}s at once"

    def _error(self, name: str, given: Any) -> Floats:
        error = per_site(name, given, self._sites, default=0, signed=True, leading_axes=True)
        broadcast_shape(name, error, self._record.shape)
        return error

    def _verdict(self, error: str, covered: Bools) -> Verdict:
        return verdict_on(self._record.metadata, error, covered)

    def _correct(self, y: Any) -> Bools:
        """`y` has a label for each input of X, flat or in X's shape."""
        record = self._record
        shape = tuple(record.metadata.input_shape)
        if len(shape) > 1 and np.shape(y)[: len(shape)] == shape:
            y = np.reshape(np.asarray(y), (-1, *np.shape(y)[len(shape) :]))
        truth = class_indices(y, record.classes, math.prod(shape)).reshape(shape)
        agrees = record.decision.label == np.broadcast_to(truth, record.shape).ravel()
        # Without a vote the label is merely the first class.
        return np.asarray(agrees & record.decision.counts.any(axis=1))

    def _certified_correct(self, y: Any, radius: float, tolerance: Any) -> Bools:
        record = self._record
        passed = record.decision.radius >= real_number("radius", radius, zero=True)
        if tolerance is not None:
            passed &= record.covers(tolerance)
        return self._correct(y) & ~record.decision.abstained & passed

    def _covers_amplitudes(self, fraction: Any) -> Verdict:
        """The noise of an amplitude is log-normal, so a factor on it is a plain shift."""
        metadata, is_drive = self._record.metadata, np.asarray(self._noise.logarithmic)
        if not (drives := list(compress(metadata.sites, is_drive))):
            raise ValueError(
                "over-rotation moves the amplitude sites, but these certificates have none; "
                "certify without leaving them out in sites="
            )
        own = per_site("fraction", fraction, (drives, [AMPLITUDE] * len(drives)), default=0)
        real_number("fraction (0.01 for 1%)", own.max(), zero=True, below=1)
        tolerance = np.zeros(len(is_drive))
        tolerance[is_drive] = own
        size = table.sizes_in_words(own, [AMPLITUDE] * len(own))
        error = (
            f"Over- or under-rotation of the drive pulses by {size}, with a factor for each qubit "
            "and exact two-qubit gates"
        )
        return self._verdict(error, self._shaped(self._record.covers(tolerance)))
