"""Where the stored files lie. Those that a release wrote are never rewritten."""

import json
from pathlib import Path

import numpy as np

STORED = Path(__file__).parent / "files"


def recorded_draws(journal):
    """How many votes a journal of any version holds."""
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    done = [line for line in lines if line.get("kind") == "done"]
    return sum(int(np.sum(line.get("tallies", line.get("summary")))) for line in done)
