"""The refusals that count. Any other exception is a failure."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tests.differential.cases import Case

REWRITTEN = {"sx", "sxdg", "x", "rx", "rz"}
"""Physical sites replace these gates, or add more of them."""
CONTROLLED = {"crx", "cry", "crz", "cp", "cu"}


class Refusal(NamedTuple):
    pattern: str
    page: str
    phrase: str
    """The words with which that page of the manual documents it."""
    applies: Callable[[Case], bool]
    """Whether a case is of the kind that those words are about."""


def _relaxing_gates(case):
    return case.noise.relaxing - {"delay"}


def _is_dynamic(case):
    """Whether it has a reset, or uses a qubit after measuring it."""
    measured = set()
    for step in case.circuit.data:
        if step.name == "reset" or (step.name != "barrier" and measured & set(step.qubits)):
            return True
        if step.name == "measure":
            measured.update(step.qubits)
    return False


NEEDS_SHOTS = [
    Refusal(
        "shots=None asks for exact votes, which only the built-in simulator gives",
        "limits.md",
        "Any other goes to Aer by itself",
        lambda case: case.engine == "built-in" and _is_dynamic(case),
    ),
    Refusal(
        "shots=None asks for exact votes, but NoisySimulator must hand this circuit to Aer",
        "limits.md",
        "Probabilities are then estimated from shots, and `shots=None` is refused",
        lambda case: _is_dynamic(case) or bool(_relaxing_gates(case)),
    ),
]
"""After these the case runs again with shots, as their messages advise."""

REFUSALS = [
    Refusal(
        "needs a circuit compiled for a device",
        "sites.md",
        '`"calibration"` and `"pulses"` need the circuit in a device\'s gates',
        lambda case: case.physical and case.form == "logical",
    ),
    Refusal(
        "the noise model has an error for 'block.', a composite gate",
        "circuits.md",
        "with an error for a composite gate's name or label is therefore refused",
        lambda case: any(key.startswith("block") for key, _ in case.noise.errors),
    ),
    Refusal(
        "a noise pass acts on .* but that gate runs in another form",
        "guards.md",
        "A custom noise pass names a gate that is translated into others",
        lambda case: bool(_relaxing_gates(case) & (REWRITTEN if case.physical else CONTROLLED)),
    ),
    Refusal(
        "has a pass that goes by the type of a gate, but the sites run .* as other gates",
        "guards.md",
        "A custom noise pass names a gate that is translated into others",
        lambda case: case.physical and bool(_relaxing_gates(case) & REWRITTEN),
    ),
    Refusal(
        "NoisySimulator cannot prepare an input state, since a noise pass",
        "limits.md",
        "An input state whose preparation alone is past these limits is refused",
        lambda case: case.is_prepared and bool(_relaxing_gates(case)),
    ),
    Refusal(
        "an input's preparation runs .* so no site covers its error",
        "sites.md",
        "A preparation that drives a qubit or uses a coupler without a site is refused",
        lambda case: case.noise_on == "calibration" and case.is_prepared,
    ),
    Refusal(
        "StatevectorSampler",
        "guards.md",
        "It must have no mid-circuit measurement, reset or control flow",
        lambda case: case.engine == "StatevectorSampler" and _is_dynamic(case),
    ),
]


def is_among(refusals, case, error):
    return any(re.search(each.pattern, str(error)) and each.applies(case) for each in refusals)
