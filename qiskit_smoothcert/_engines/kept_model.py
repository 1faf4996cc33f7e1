"""The classifier that is saved beside a journal or a checkpoint, if compiling may change it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._files import FilePath


def model_beside(path: FilePath) -> Path:
    return Path(f"{path}.classifier.json")


@contextmanager
def offering_kept_model(path: FilePath) -> Iterator[None]:
    """If resuming from `path` is refused, point to the classifier that is kept beside it."""
    try:
        yield
    except ValueError as error:
        if (kept := model_beside(path)).exists():
            error.add_note(
                "If the circuit was compiled differently this time, repeat the call on "
                f"SmoothedClassifier.load({str(kept)!r}, sampler=...)"
            )
        raise
