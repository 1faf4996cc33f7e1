"""The refusals that count. Any other exception is a failure."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tests.differential.cases import Case


class Refusal(NamedTuple):
    pattern: str
    page: str
    phrase: str
    """The words with which that page of the manual documents it."""
    applies: Callable[[Case], bool]
    """Whether a case is of the kind that those words are about."""


def _has(case, *names):
    return not set(names).isdisjoint(case.circuit.count_ops())


def _is_dynamic(case):
    """Whether it has a reset, or uses a qubit after measuring it."""
    measured = set()
    for step in case.circuit.data:
        if step.name == "reset" or (step.name != "barrier" and measured & set(step.qubits)):
            return True
        if step.name == "measure":
            measured.update(step.qubits)
    return False


def _reads_a_qubit_in_two_bases(case):
    labels = [label for each in case.observables or () for label in each.paulis.to_labels()]
    return any(len(set(letters) - {"I"}) > 1 for letters in zip(*labels, strict=True))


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
        lambda case: _is_dynamic(case) or bool(case.noise.relaxing - {"delay"}),
    ),
]
"""After these the case runs again with shots, as their messages advise."""

REFUSALS = [
    Refusal(
        "needs a circuit compiled for a device",
        "device.md",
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
        "can cover the pulses of only one change of basis",
        "device.md",
        "PHRASE1",
        lambda case: case.noise_on == "calibration" and _reads_a_qubit_in_two_bases(case),
    ),
    Refusal(
        "an input's preparation runs .* so no site covers its error",
        "device.md",
        "PHRASE2",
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
