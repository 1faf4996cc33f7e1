"""The command line: ``python -m qiskit_smoothcert demo`` and ``... verify FILE``."""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from . import __version__
from ._demo import run_demo
from ._verify import verify


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "verify":
            print(verify(options.file, options.model, options.interpret))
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
    return parser


if __name__ == "__main__":
    sys.exit(main())
