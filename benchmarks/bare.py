"""What is proven with and without smoothing, beside the errors that a search finds.

Run ``python -m benchmarks.bare`` for every column of the table in docs/results.md, or name
some. Each model is trained once, with seed 0, and asked about 50 test inputs. It exits with 1 if
an error that was found lies inside anything that was proven.
"""

import argparse
import sys
import time

import numpy as np
from qiskit import transpile

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, plots
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from tests.devices import breast_cancer, encoded_ansatz

from ._sizes import ITERATIONS, PHASE_QUBITS, size

TEST_INPUTS = size(50, smoke=2)


def reference(noisy=False):
    circuit, options = encoded_ansatz(reps=size(3, smoke=1))
    X, X_test, y, y_test = breast_cancer()
    native = transpile(circuit, basis_gates=["sx", "x", "rz", "cz"], seed_transpiler=0)
    clf = SmoothedClassifier(native, noise_on="calibration", seed=0, **options)
    clf.fit(X, y, tolerance=0.02, optimizer="gradient", iterations=ITERATIONS, progress=False)
    if noisy:
        from qiskit_ibm_runtime.fake_provider import FakeFez

        clf = clf.with_options(sampler=NoisySimulator(FakeFez()), shots=None)
    return clf, X_test[:TEST_INPUTS], y_test[:TEST_INPUTS]


def small_sigma():
    clf, X, y = reference()
    return clf.with_options(sigma=0.01), X, y


def phases():
    clf = SmoothedClassifier(qcnn(PHASE_QUBITS), seed=0)
    training = cluster_phase_dataset(PHASE_QUBITS, 50, seed=0)
    clf.fit(*training, optimizer="gradient", iterations=ITERATIONS, progress=False)
    return clf, *cluster_phase_dataset(PHASE_QUBITS, TEST_INPUTS, seed=1000)


TASKS = {
    "reference": reference,
    "reference-noisy": lambda: reference(noisy=True),
    "reference-small-sigma": small_sigma,
    "phases": phases,
}


def on_one_site(result, sites):
    """For each input, the tolerance that is covered on any one site while the others are exact."""
    low = np.zeros(TEST_INPUTS)
    high = np.full(TEST_INPUTS, np.pi)
    for _ in range(20):
        middle = (low + high) / 2
        covered = result.covers_error(np.eye(sites)[:, None] * middle[:, None]).covered.all(axis=0)
        low = np.where(covered, middle, low)
        high = np.where(covered, high, middle)
    return low


def compare(clf, X, y, figure):
    seconds = {}

    def timed(name, call, **options):
        began = time.process_time()
        result = call(X, progress=False, **options)
        seconds[name] = time.process_time() - began
        return result

    clf.find_error(X[:1], progress=False)  # Compiles the kernels, untimed.
    bare = timed("certify_bare", clf.certify_bare)
    smoothed = timed("certify", clf.certify)
    breaks_bare = timed("find_error", clf.find_error)
    breaks_smoothed = timed("find_error, smoothed", clf.find_error, smoothed=True)
    alone = [on_one_site(result, len(clf.sites)) for result in (bare, smoothed)]
    sizes = {
        "bare, first order": bare.largest_error(order=1),
        "bare, second order": bare.largest_error(order=2),
        "bare, error found": breaks_bare.size,
        "certificate": smoothed.largest_error(),
        "smoothed, error found": breaks_smoothed.size,
        "one site, bare": alone[0],
        "one site, certificate": alone[1],
    }
    print(f"  {len(clf.sites)} sites; accuracy {np.mean(bare.label == y):.0%} bare, ", end="")
    print(f"{np.mean(smoothed.data.label == y):.0%} smoothed")
    for name, own in sizes.items():
        print(f"  {name:24}median {np.nanmedian(own):.4f} of {np.isfinite(own).sum()}")
    print(f"  the bare bound is larger for {np.sum(bare.largest_error() > sizes['certificate'])}")
    print(f"  on one site, the bare bound is larger for {np.sum(alone[0] > alone[1])}")
    print("  CPU s: " + ", ".join(f"{name} {spent:.2f}" for name, spent in seconds.items()))
    if figure is not None:
        ax = plots.proven_and_found(smoothed, bare, breaks_bare, breaks_smoothed)
        ax.figure.savefig(figure, dpi=100)
    inside = breaks_smoothed.found & smoothed.contains(breaks_smoothed.error)
    return inside.any() or (breaks_bare.size <= bare.largest_error()).any()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="task", help=f"any of {', '.join(TASKS)}")
    parser.add_argument("--figure", help="where to save the plot of the first task")
    arguments = parser.parse_args()
    names = arguments.tasks or list(TASKS)
    if unknown := set(names) - set(TASKS):
        parser.error(f"there is no task {unknown.pop()!r}; choose among {', '.join(TASKS)}")
    for name in names:
        print(name, flush=True)
        if compare(*TASKS[name](), arguments.figure if name == names[0] else None):
            sys.exit("an error that was found lies inside a proven bound")


if __name__ == "__main__":
    main()
