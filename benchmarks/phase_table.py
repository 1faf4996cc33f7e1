"""Accuracy and robustness on the 12-qubit phase task, as medians over five training sets of 50.

Run ``python -m benchmarks.phase_table`` for both optimizers with their defaults, or name
the rows that you want. Each model is certified on 200 test states with 1,000 draws at alpha
0.001. It exits with 1 if a default misses its target for accuracy or robustness.
"""

import argparse
import sys
import time

import numpy as np

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from qiskit_smoothcert.training import Gradient

from ._sizes import ITERATIONS, PHASE_QUBITS, SMOKE, size

TRAINING_SEEDS = range(size(5, smoke=1))
VALIDATION_SEED = 500
TEST_SEED = 1000
UNIFORM_SIGMAS = (0.07, 0.1, 0.14, 0.2)
COLUMNS = ("accuracy", "volume_root", "smallest_semi_axis", "semi_axis_mean", "mean_radius")
TARGETS = {"snes": (0.90, 0.05, 0.06), "gradient": (0.92, 0.08, 0.06)}


def certified(classifier, states):
    return classifier.certify(states, num_samples=1000, alpha=0.001, progress=False)


def fitted(*, shots=None, iterations=ITERATIONS, **options):
    def fit(seed, training):
        classifier = SmoothedClassifier(qcnn(PHASE_QUBITS), shots=shots, seed=seed)
        return classifier.fit(*training, iterations=iterations, progress=False, **options)

    return fit


def best_uniform(seed, training):
    """Theta trained under each fixed, uniform sigma; the largest volume on validation data wins."""
    states, labels = cluster_phase_dataset(PHASE_QUBITS, 100, seed=VALIDATION_SEED)
    models = [
        SmoothedClassifier(qcnn(PHASE_QUBITS), sigma=sigma, seed=seed).fit(
            *training, optimizer=Gradient(eta_sigma=0), iterations=ITERATIONS, progress=False
        )
        for sigma in UNIFORM_SIGMAS
    ]
    return max(models, key=lambda model: certified(model, states).metrics(labels).volume_root)


ROWS = {
    "snes": fitted(),
    "gradient": fitted(optimizer="gradient"),
    "paper-fitness": fitted(objective="paper"),
    "best-uniform": best_uniform,
    "snes-1024-shots": fitted(shots=1024),
    "gradient-1024-shots": fitted(optimizer="gradient", shots=1024),
}


def show(name, figures):
    print(
        f"{name:28}{figures[0]:9.1%}" + "".join(f"{value:10.3f}" for value in figures[1:-2]), end=""
    )
    print(f"{figures[-2]:8.1f}{figures[-1]:8.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="row", help=f"any of {', '.join(ROWS)}, or all")
    names = parser.parse_args().rows or list(TARGETS)
    names = list(ROWS) if names == ["all"] else names
    if unknown := set(names) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}; choose among {', '.join(ROWS)}")
    sets = {seed: cluster_phase_dataset(PHASE_QUBITS, 50, seed=seed) for seed in TRAINING_SEEDS}
    states, labels = cluster_phase_dataset(PHASE_QUBITS, 200, seed=TEST_SEED)
    fitted(optimizer="gradient", iterations=2)(0, sets[0])  # Compiles the kernels, untimed.
    headings = ("V^(1/D)", "smallest", "mean axis", "mean R", "min sigma", "V, inert")
    print(f"{'accuracy':>37}{''.join(f'{name:>10}' for name in headings)}  wall s   CPU s")
    missed = []
    for name in names:
        runs = []
        for seed, training in sets.items():
            wall = time.perf_counter()
            cpu = time.process_time()
            model = ROWS[name](seed, training)
            wall = time.perf_counter() - wall
            cpu = time.process_time() - cpu
            certificates = certified(model, states)
            found, literal = (
                certificates.metrics(labels, include_inert=on) for on in (False, True)
            )
            figures = [getattr(found, column) for column in COLUMNS]
            runs.append([*figures, model.sigma.min(), literal.volume_root, wall, cpu])
            show(f"  training set {seed}", runs[-1])
        show(f"{name}, median", medians := np.median(runs, axis=0))
        if name in TARGETS and (medians[:3] < TARGETS[name]).any():
            missed.append(name)
    if missed and not SMOKE:  # The targets are those of the full size.
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
