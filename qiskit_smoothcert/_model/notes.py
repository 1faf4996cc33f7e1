"""Says where the classifier that runs may not be the one that the user meant.

`ModelSpec` and the reader of inputs gather the `Finding`s and `announce` them, which warns once and
gives the notes that certificates repeat. Ordinary, correct use must have no finding.
"""

import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate

from .._circuits.definitions import approximated_gates

_PACKAGE = __name__.partition(".")[0]


class Finding(NamedTuple):
    note: str
    """A full sentence."""
    remedy: str


def announce(findings: Iterable[Finding]) -> tuple[str, ...]:
    """Warn once about each distinct finding, and give their notes."""
    distinct = dict.fromkeys(findings)
    for note, remedy in distinct:
        warn(f"{note[0].lower()}{note[1:-1]}; {remedy}")
    return tuple(note for note, _ in distinct)


def warn(message: str) -> None:
    """Warn at the line that called into the package, however deep this is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def approximations(circuit: QuantumCircuit, where: str) -> Iterator[Finding]:
    """The gates that run as something else than their matrices."""
    for gate in approximated_gates(circuit):
        if isinstance(gate, PauliEvolutionGate):
            yield Finding(
                f"A PauliEvolutionGate in {where} runs as its product formula, not as the "
                "exp(-itH) that Statevector applies, and the two differ when terms do not commute.",
                "for a finer formula, give the gate synthesis=SuzukiTrotter(order=4, reps=4), or "
                "an ansatz evolution= the same; to accept a formula, compose gate.definition in "
                "the gate's place",
            )
        else:
            yield Finding(
                f"The gate {gate.name!r} in {where} runs as its definition, which differs from "
                "the matrix that Statevector applies.",
                "correct its definition, or use UnitaryGate(gate.to_matrix()) in its place",
            )


def misordered(names: Sequence[str]) -> tuple[str, str] | None:
    """Two names, such as w_10 and w_2, that sorting as text has put out of numerical order."""
    latest: dict[tuple[str, ...], tuple[list[int], str]] = {}
    found = None
    for name in names:
        parts = re.split(r"([0-9]+)", name)
        stem, numbers = tuple(parts[::2]), [int(part) for part in parts[1::2]]
        if stem in latest and numbers < latest[stem][0]:
            if name < latest[stem][1]:  # Not sorted as text either, so the order is deliberate.
                return None
            found = found or (latest[stem][1], name)
        latest[stem] = numbers, name
    return found
