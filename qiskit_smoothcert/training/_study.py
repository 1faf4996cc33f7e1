"""The Optuna study that holds a sweep, and refuses to hold another."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from .._files import check_writable, first_difference
from .._model.fingerprint import describe_circuit
from .._model.flattening import flattened
from .._streams import resolve_seed

VERSION = 1


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise ImportError("sweep needs Optuna; install it with pip install optuna") from error
    return optuna


def storage_file(storage: Any) -> Path | None:
    """The SQLite file, if the storage is given as a path."""
    if isinstance(storage, os.PathLike) or (isinstance(storage, str) and "://" not in storage):
        return check_writable(storage).resolve()
    return None


def open_study(
    storage: Any, name: str, described: dict[str, Any], seed: int | None
) -> tuple[Any, int]:
    """Record what defines the sweep, or check it against the record; give the study and seed."""
    optuna = import_optuna()
    if not isinstance(name, str):
        # Optuna would make up a new name in each call, and so never resume.
        raise TypeError(f"study_name must be a string, got {name!r}")
    if (file := storage_file(storage)) is not None:
        from sqlalchemy.engine import URL

        storage = URL.create("sqlite", database=str(file)).render_as_string()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        study = optuna.create_study(
            storage=storage, study_name=name, directions=["maximize"] * 2, load_if_exists=True
        )
    finally:
        optuna.logging.set_verbosity(verbosity)
    recorded = study.user_attrs.get("sweep")
    if seed is None:
        seed = resolve_seed(None if recorded is None else recorded.get("seed"))
    described = json.loads(json.dumps({"version": VERSION, **described, "seed": seed}))
    if recorded is None and not study.trials:
        study.set_user_attr("sweep", recorded := described)
    if change := first_difference(recorded or {}, described):
        raise ValueError(
            f"the study {name!r} holds a sweep that differs in {change}; repeat the original "
            "call, or give this one another storage or study_name"
        )
    return study, seed


def describe_inputs(given: Any) -> Iterator[object]:
    """The content of inputs in any form, for a hash."""
    if isinstance(given, QuantumCircuit):
        yield from describe_circuit(flattened(given), {})
    elif given is None or np.isscalar(given):
        yield given
    else:
        given = given.data if isinstance(given, Statevector) else given
        given = given.toarray() if hasattr(given, "toarray") else given
        members = list(given.to_numpy() if hasattr(given, "to_numpy") else given)
        if members and np.isscalar(members[0]):
            yield np.round(np.array(members, dtype=complex), 8) + 0j
        else:
            for member in members:
                yield from describe_inputs(member)
