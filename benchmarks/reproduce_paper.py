"""The two figures of Tecot, Luo and Hsieh on the 12-qubit phase task.

Run ``python -m benchmarks.reproduce_paper``; it needs the extras ``plot`` and ``sweep``. If
it is interrupted, the same command goes on from the trials in ``--storage``. Models are chosen on
validation data, and all that is drawn is measured on test data.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
from matplotlib.figure import Figure
from PIL import Image

from qiskit_smoothcert import SmoothedClassifier, library, plots, training

from ._sizes import ITERATIONS, PHASE_QUBITS, SMOKE, size

DRAWS = size(1000, smoke=100)
# Both margins are below the best validation accuracy of the sweep.
FRONTIER_MARGIN = 0.20
CHOICE_MARGIN = 0.03
PLAIN_STARTS = 3
NOISE_SCALES = (0, 0.5, 1, 1.5, 2, 2.5, 3)
DEVICES = size(100, smoke=2)
INJECTED_STATES = size(50, smoke=5)
METRICS = ("volume_root", "semi_axis_mean")


def main():
    options = read_options()
    start = time.process_time()
    options.output.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    train = library.cluster_phase_dataset(options.qubits, 50, seed=0)
    validation = library.cluster_phase_dataset(options.qubits, 100, seed=1)
    *test, couplings = library.cluster_phase_dataset(
        options.qubits, 200, seed=1000, return_couplings=True
    )
    untrained = SmoothedClassifier(library.qcnn(options.qubits), seed=0)

    print(f"Sweeping {options.trials} trials, which are kept in {options.storage}", flush=True)
    sweep = training.sweep(
        untrained, *train, validation, trials=options.trials, storage=options.storage, seed=0,
        study_name=f"{options.qubits} qubits, {options.objective}, {options.iterations} iterations",
        num_samples=DRAWS, iterations=options.iterations, objective=options.objective,
    )  # fmt: skip
    best = max(trial.metrics["accuracy"] for trial in sweep.trials)
    floor = max(best - FRONTIER_MARGIN - 1e-9, 0)
    near_best = [t for t in sweep.trials if t.metrics["accuracy"] >= best - CHOICE_MARGIN - 1e-9]
    chosen = max(near_best, key=lambda trial: trial.metrics["volume_root"])
    plain = plainly_trained(untrained, train, validation)

    print("Certifying the test states", flush=True)
    # Trials far from the frontier appear in neither figure.
    sweep = training.Sweep(tuple(t for t in sweep.trials if t.metrics["accuracy"] >= floor))
    models = {t: untrained.with_options(theta=t.theta, sigma=t.sigma) for t in sweep.trials}
    certificates = {t: model.certify(test[0], num_samples=DRAWS) for t, model in models.items()}
    measured = {trial: result.metrics(test[1]) for trial, result in certificates.items()}
    print(f"{len(measured)} trials have a validation accuracy of {floor:.0%} or more")
    report_frontier(sweep, measured)
    print(f"\nChosen: trial {chosen.number}, {chosen.settings}\n{measured[chosen]}")
    print(f"Plainly trained circuit: {bare_accuracy(plain, *test):.1%} on the test states\n")

    for name, figure in (
        ("frontier", frontier_figure(sweep, list(measured.values()))),
        ("noise", noise_figure(models[chosen], plain, certificates[chosen], *test)),
        ("phases", phase_figure(certificates[chosen], test[1], couplings)),
    ):
        save(figure, options.output / f"paper-{name}.png")
    print(f"\nFigures are in {options.output}; {time.process_time() - start:.0f} CPU seconds")


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=size(144, smoke=3))
    parser.add_argument(
        "--iterations", type=int, default=size(800, smoke=2), help="of sNES, in each trial"
    )
    parser.add_argument("--objective", choices=["log-loss", "paper"], default="log-loss")
    parser.add_argument("--qubits", type=int, default=PHASE_QUBITS)
    # A smoke run must replace neither the manual's figures nor the stored trials.
    images = Path(__file__).parents[1] / "docs/images"
    parser.add_argument("--output", type=Path, required=SMOKE, default=images)
    parser.add_argument(
        "--storage",
        type=Path,
        required=SMOKE,
        default=Path(tempfile.gettempdir()) / "smoothcert-paper.sqlite",
        help="the finished trials; delete it to start again",
    )
    return parser.parse_args()


def plainly_trained(untrained, train, validation):
    """The best, on validation data, of a few circuits that were trained without noise."""
    fits = (
        untrained.with_options(sigma=0, seed=seed).fit(
            *train, optimizer="gradient", iterations=ITERATIONS
        )
        for seed in range(PLAIN_STARTS)
    )
    return max(fits, key=lambda model: bare_accuracy(model, *validation)).with_options(seed=0)


def bare_accuracy(model, X, y):
    return np.mean(model.probabilities(X).argmax(axis=1) == y)


def report_frontier(sweep, measured):
    for metric in METRICS:
        print(f"\nFrontier of {metric}\ntrial  validation accuracy  test accuracy  test {metric}")
        for trial in sweep.frontier(metric):
            found = measured[trial]
            print(
                f"{trial.number:5}  {trial.metrics['accuracy']:19.1%}  {found.accuracy:13.1%}  "
                f"{getattr(found, metric):.4f}"
            )


def frontier_figure(sweep, measured):
    figure = Figure(figsize=(10, 7.4), layout="constrained")
    for metric, (upper, lower) in zip(METRICS, figure.subplots(2, 2).T, strict=True):
        plots.frontier(sweep, metric, test=measured, ax=upper)
        plots.robustness_variance(sweep, metric, test=measured, ax=lower)
        for name, ax in (("Frontier", upper), ("Correlation", lower)):
            fits = [text for text in ax.get_legend_handles_labels()[1] if text.startswith("Fit")]
            print(f"{name} of {metric}.", *(fits or ["Too few points for a line"]))
    return figure


def noise_figure(robust, plain, certificates, X, y):
    # Errors on inert sites would lengthen the norm and do nothing else.
    sigma = robust.sigma * ~np.isin(robust.sites, certificates.metadata["inert_sites"])
    data = (X[:INJECTED_STATES], y[:INJECTED_STATES])
    tests = []
    baseline = []
    print("\nerror / sigma  norm  plain  robust, bare  smoothed")
    for scale in NOISE_SCALES:
        # The two models share a seed, so they meet the same errors.
        tests.append(robust.stress_test(*data, scale * sigma, trials=DEVICES))
        baseline.append(plain.stress_test(*data, scale * sigma, trials=DEVICES, num_samples=1))
        print(
            f"{scale:13}  {np.linalg.norm(tests[-1].errors, axis=1).mean():4.2f}  "
            f"{baseline[-1].bare.mean():5.1%}  {tests[-1].bare.mean():12.1%}  "
            f"{tests[-1].smoothed.mean():8.1%}",
            flush=True,
        )
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    plots.injected_noise(tests, plain=baseline, ax=figure.add_subplot())
    return figure


def phase_figure(certificates, y, couplings):
    figure = Figure(figsize=(6.2, 5.4), layout="constrained")
    plots.phase_diagram(certificates, y, couplings, ax=figure.add_subplot())
    return figure


def save(figure, path):
    """Write a PNG with a palette, to keep the repository small."""
    figure.savefig(path, dpi=110)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


if __name__ == "__main__":
    main()
