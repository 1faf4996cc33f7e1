"""The size of a run: the full one of the manual, or the tiny one of a smoke run.

It imports no numerical package, so a script can use it before it limits their threads.
"""

import os

SMOKE_VARIABLE = "SMOOTHCERT_SMOKE"  # A variable reaches the processes that a script starts, too.
SMOKE = os.environ.get(SMOKE_VARIABLE) == "1"


def size(full, *, smoke):
    """The value for this run."""
    return smoke if SMOKE else full


ITERATIONS = size(None, smoke=2)  # Of each fit; None is the optimizer's default.
PHASE_QUBITS = size(12, smoke=4)  # Of the phase task.
