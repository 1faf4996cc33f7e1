"""Accuracy and robustness on the 12-qubit phase task, as medians over five training sets of 50.

Run ``python -m benchmarks.phase_table`` for the rows that have a target, or name
the rows that you want. Each model is certified on 200 test states with 1,000 draws at alpha
0.001. It exits with 1 if a row misses its target.
"""

import argparse
import sys
import time

import numpy as np

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from qiskit_smoothcert.training import SNES, Gradient

from ._sizes import ITERATIONS, PHASE_QUBITS, SMOKE, size

TRAINING_SEEDS = range(size(5, smoke=1))
VALIDATION_SEED = 500
TEST_SEED = 1000
UNIFORM_SIGMAS = (0.07, 0.1, 0.14, 0.2)
TOLERANCE = 0.03
# The least median accuracy, V^(1/D), smallest semi-axis and share that is right and covered.
TARGETS = {
    "snes": (0.96, 0.115, 0.14, 0),
    "snes-fifth": (0, 0.091, 0, 0),
    "snes-tolerance": (0.90, 0, 0, 0.65),
    "gradient": (0.92, 0.08, 0.06, 0),
}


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
    "snes-fifth": fitted(iterations=size(300, smoke=1)),
    "snes-tolerance": fitted(tolerance=TOLERANCE),
    "gradient": fitted(optimizer="gradient"),
    "gradient-tolerance": fitted(optimizer="gradient", tolerance=TOLERANCE),
    "paper-update": fitted(optimizer=SNES(update="paper")),
    "paper-fitness": fitted(optimizer=SNES(update="paper"), objective="paper"),
    "best-uniform": best_uniform,
    "snes-1024-shots": fitted(shots=1024),
    "gradient-1024-shots": fitted(optimizer="gradient", shots=1024),
}


def show(name, figures):
    print(f"{name:28}" + "{:9.1%}{:10.3f}{:10.3f}{:10.1%}{:8.1f}".format(*figures), flush=True)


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
    print(f"{'accuracy':>37}  V^(1/D)  smallest   covered   CPU s")
    missed = []
    for name in names:
        runs = []
        for seed, training in sets.items():
            start = time.process_time()
            model = ROWS[name](seed, training)
            seconds = time.process_time() - start
            result = certified(model, states)
            found = result.metrics(labels)
            covered = result.certified_accuracy(labels, tolerance=TOLERANCE)
            runs.append(
                [found.accuracy, found.volume_root, found.smallest_semi_axis, covered, seconds]
            )
            show(f"  training set {seed}", runs[-1])
        show(f"{name}, median", medians := np.median(runs, axis=0))
        show(f"{name}, mean", np.mean(runs, axis=0))
        if name in TARGETS and (medians[:4] < TARGETS[name]).any():
            missed.append(name)
    if missed and not SMOKE:  # The targets are those of the full size.
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
