"""The command line: ``python -m qiskit_smoothcert demo``, ``verify FILE`` and ``report FILE``."""

import argparse
import itertools
import json
import pkgutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import Certificates, __version__
from ._classifier import SmoothedClassifier
from ._numbers import whole_number
from ._results.record import read_record
from ._results.verification import verify
from ._storage.files import check_replaceable
from .library import cluster_phase_dataset, qcnn

_SIZE = 50


def run_demo(
    *, num_qubits: int, iterations: int | None, seed: int, output: str | None, progress: bool | None
) -> None:
    """The experiment of Tecot, Luo and Hsieh: train on 50 ground states, and certify 50 others."""
    path = check_replaceable(output or _unused_name(), "certificates")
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


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "verify":
            print(verify(options.file, options.model, options.interpret))
        elif options.command == "report":
            print(f"Wrote {_report(options.file, options.labels, options.output, options.title)}")
        else:
            run_demo(
                num_qubits=options.qubits,
                iterations=options.iterations,
                seed=options.seed,
                output=options.output,
                progress=False if options.quiet else None,
            )
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _report(file: str, labels: str | None, output: str | None, title: str | None) -> Path:
    certificates = Certificates(read_record(file))  # Without the user's Enum, its names will do.
    page = Path(output or Path(file).with_suffix(".html")).expanduser()
    certificates.save_report(
        page, None if labels is None else _labels(labels, certificates), title=title
    )
    return page


def _labels(path: str, certificates: Certificates) -> Any:
    fault = ""
    try:
        labels = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        labels, fault = None, f" ({error})"
    if not isinstance(labels, list):
        raise ValueError(
            f'{path} is not a JSON list of labels, such as [0, 1] or ["low", "high"]{fault}; '
            "write it with json.dump(y.tolist(), file)"
        )
    for position, label in enumerate(labels):
        parts = label if isinstance(label, list) else [label]
        if not all(isinstance(part, str | int | float) for part in parts):
            raise ValueError(
                f"--labels {path} has {label!r:.60} at position {position}, but a label is text, a "
                'number or a one-hot row; write a list such as [0, 1] or ["low", "high"]'
            )
    classes = certificates.classes
    by_text = {str(label): index for index, label in enumerate(classes)}
    # JSON has only the text of a date or an Enum.
    if classes.dtype.kind in "OMm" and all(str(label) in by_text for label in labels):
        labels = classes[[by_text[str(label)] for label in labels]]
    try:
        certificates.certified_accuracy(labels)
    except ValueError as error:
        raise ValueError(f"--labels {path} does not fit the certificates: {error}") from None
    return labels


def _function(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(
            f"{name!r} cannot be imported ({error}); give readout:f for f in ./readout.py"
        ) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m qiskit_smoothcert",
        description="Certify quantum classifiers against errors in their gate angles.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train and certify a classifier of quantum phases")
    demo.add_argument("--qubits", type=int, default=12, help="the size of the ring (default: 12)")
    demo.add_argument("--iterations", type=int, help="of sNES (default: that of fit)")
    demo.add_argument("--seed", type=int, default=0, help="for the data and draws (default: 0)")
    demo.add_argument("--output", help="the file to write (default: a new certificates*.json)")
    demo.add_argument("--quiet", action="store_true", help="show no progress bars")
    check = commands.add_parser(
        "verify",
        help="recompute every radius in a certificate file from its counts",
        description="Checks the arithmetic and, with --model, which classifier the file is about. "
        "It cannot check that the votes were honestly taken.",
    )
    check.add_argument("file", help="a file written by Certificates.save")
    check.add_argument("--model", help="the classifier, as written by SmoothedClassifier.save")
    check.add_argument(
        "--interpret",
        type=_function,
        metavar="MODULE:FUNCTION",
        help="the model's interpret, needed only if it measures more than 20 bits",
    )
    report = commands.add_parser(
        "report",
        help="explain a certificate file in one HTML page",
        description="Checks the file as verify does, and writes a self-contained page about it.",
    )
    report.add_argument("file", help="a file written by Certificates.save")
    report.add_argument("--labels", help="a JSON file with the list of true labels, for accuracy")
    report.add_argument("--title", help="the page's heading")
    report.add_argument("--output", help="the page to write (default: the file's name with .html)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
