"""The phase-classification experiment of Tecot, Luo and Hsieh, from data to certificates."""

import itertools
import time
from pathlib import Path

from ._checks import whole_number
from ._classifier import SmoothedClassifier
from ._documents import check_writable
from .library import cluster_phase_dataset, qcnn

_SIZE = 50


def run_demo(
    *, num_qubits: int, iterations: int | None, seed: int, output: str | None, progress: bool | None
) -> None:
    """Train on 50 ground states, certify 50 others, print the results and save them."""
    path = check_writable(output or _unused_name())
    if iterations is not None:
        whole_number("--iterations", iterations)
    start = time.perf_counter()

    def say(step: str) -> None:
        print(f"[{time.perf_counter() - start:4.0f} s] {step}", flush=True)

    classifier = SmoothedClassifier(qcnn(num_qubits), seed=seed)
    say(f"Solving for {2 * _SIZE} ground states of the {num_qubits}-qubit cluster Hamiltonian")
    states, phases = cluster_phase_dataset(num_qubits, 2 * _SIZE, seed=seed)
    say(f"Training {len(classifier.sites)} weights and their sigmas with sNES on {_SIZE} of them")
    classifier.fit(states[:_SIZE], phases[:_SIZE], iterations=iterations, progress=progress)
    say(f"Certifying the other {_SIZE} with 10,000 draws each")
    result = classifier.certify(states[_SIZE:], num_samples=10_000, progress=progress)
    result.save(path)
    print(f"\n{result}\n")
    wrong = [str(i) for i, phase in enumerate(phases[_SIZE:]) if phase != result.data.label[i]]
    print(f"Inputs given the wrong phase: {', '.join(wrong) or 'none'}\n")
    print(f"{result.metrics(phases[_SIZE:])}\n")
    say(f"Saved; check the file with: python -m qiskit_smoothcert verify {path}")


def _unused_name() -> Path:
    numbered = (f"certificates-{number}.json" for number in itertools.count(2))
    names = map(Path, itertools.chain(["certificates.json"], numbered))
    return next(name for name in names if not name.exists())
