"""How many inputs are right and covered at a tolerance, and what ``fit(tolerance=)`` adds to that.

Run ``python -m benchmarks.tolerance`` with any of ``reference`` and ``shots``.
"""

import argparse

import numpy as np
from qiskit import generate_preset_pass_manager
from qiskit_ibm_runtime.fake_provider import FakeFez

from qiskit_smoothcert import SmoothedClassifier
from tests.devices import breast_cancer, encoded_ansatz

from ._sizes import ITERATIONS, size

SEEDS = range(size(5, smoke=1))
SPLITS = size((1, 2, 3), smoke=(1,))
DRAWS = size(10_000, smoke=100)  # For the reference task; the full size is the default of certify.


def trainings(tolerance):
    for optimizer in ("snes", "gradient"):
        yield optimizer, {"optimizer": optimizer}
        yield (
            f"{optimizer}, tolerance={tolerance}",
            {"optimizer": optimizer, "tolerance": tolerance},
        )


def show(name, runs, *forms):
    """Each figure's mean over the runs, and its range."""
    cells = [
        f"{column.mean():{form}} ({column.min():{form}} to {column.max():{form}})"
        for column, form in zip(np.transpose(runs), forms, strict=True)
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def reference():
    """Calibration sites on the ideal simulator, over five seeds."""
    circuit, readout = encoded_ansatz()
    X, X_test, y, y_test = breast_cancer()
    compiler = generate_preset_pass_manager(2, FakeFez(), seed_transpiler=0)
    untrained = SmoothedClassifier(
        circuit, noise_on="calibration", pass_manager=compiler, **readout
    )
    print(f"{len(untrained.sites)} sites, and {len(untrained.uncovered_gates)} uncovered gates")
    print("| Training | Right and covered at 0.02 | Median tolerance |")
    for name, options in trainings(0.02):
        runs = []
        for seed in SEEDS:
            model = untrained.with_options(seed=seed).fit(
                X, y, iterations=ITERATIONS, progress=False, **options
            )
            result = model.certify(X_test, num_samples=DRAWS, progress=False)
            covered = result.certified_accuracy(y_test, tolerance=0.02)
            runs.append([covered, np.median(result.largest_error())])
        show(name, runs, ".1%", ".3f")


def shots():
    """The two optimizers at 64 shots, with noise on the weights, over three other splits."""
    rows = {}
    for split in SPLITS:
        circuit, readout = encoded_ansatz()
        X, X_test, y, y_test = breast_cancer(split)
        untrained = SmoothedClassifier(circuit, shots=64, seed=split - 1, **readout)
        models = {
            name: untrained.with_options().fit(
                X, y, iterations=ITERATIONS, progress=False, **options
            )
            for name, options in trainings(0.12)
        }
        for name, model in models.items():
            result = model.certify(X_test, num_samples=1000, progress=False)
            covered = [result.certified_accuracy(y_test, tolerance=t) for t in (0.12, 0.16)]
            rows.setdefault(name, []).append([model.sigma.min(), *covered])
    print("| Training | Smallest sigma | Covered at 0.12 | Covered at 0.16 |")
    for name, runs in rows.items():
        show(name, runs, ".2f", ".0%", ".0%")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (reference, shots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    for table in parser.parse_args().tables:
        tables[table]()
