"""Decides whether two runs are the same experiment.

Journals, checkpoints and sweeps record an `Identity`, and go on only under an equal one.
Certificates record its part for the circuit as their fingerprint, and the estimator's cache goes by
`circuit_key`. Each part describes itself in full or refuses, except for a user's function, which a
run compares on the very arguments that it has met: its `Witness`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from .._circuits.fingerprint import Detail, describe_circuit, digest
from .._circuits.wires import original_qubits
from .._model.inputs import Inputs, InputState
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.readout import OutcomeReadout
from .._numbers import Floats, Ints
from .files import Refusal
from .schemas import Blob, Witness


class EngineDescription(NamedTuple):
    """All that shapes the scores besides the model and the inputs."""

    name: str
    shots: int | None
    settings: dict[str, Any]
    """In plain JSON, as results show them."""
    details: tuple[Detail, ...]


class Hashed(NamedTuple):
    """An entry of an identity of which a file keeps only the digest."""

    parts: tuple[object, ...]


@dataclass(frozen=True)
class Identity:
    """An experiment by named entries, so that a refusal can say which one differs."""

    model: Model
    entries: dict[str, Any]

    @classmethod
    def of(cls, model: Model, engine: EngineDescription, seed: int, **request: Any) -> "Identity":
        """The `request` has the call's inputs and options, as plain JSON or `Hashed`."""
        entries = {
            "circuit": Hashed(tuple(model.describe())),
            "engine": engine.name,
            "engine settings": engine.settings,
            "engine details": Hashed(engine.details) if engine.details else None,
            "shots": engine.shots,
            **request,
            "seed": seed,
        }
        return cls(model, entries)

    def recorded(self) -> dict[str, Any]:
        """The entries as a file keeps them."""
        plain = {
            name: digest(value.parts) if isinstance(value, Hashed) else value
            for name, value in self.entries.items()
        }
        return dict(json.loads(json.dumps(plain)))

    def require(self, recorded: dict[str, Any], file: str) -> None:
        """Refuse a `file`, given in words, that has recorded another experiment."""
        if change := first_difference(recorded, self.recorded()):
            hint = "a transpiler needs seed_transpiler to repeat itself"
            if change.startswith("engine ("):
                hint = "name its engine, as in with_options(sampler=AerSimulator())"
            raise Refusal(
                f"{file} belongs to a run that differs in {change}; repeat the original call "
                f"({hint}), or keep this one elsewhere"
            )


def first_difference(recorded: dict[str, Any], current: dict[str, Any]) -> str | None:
    """An entry that is absent counts as None, so that a later release can add one."""
    for name in current | recorded:
        old, new = recorded.get(name), current.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            if inner := first_difference(old, new):
                return f"{name} > {inner}"
        elif old != new:
            return f"{name} ({old!r:.70} there, {new!r:.70} here)"
    return None


def of_table(table: InputTable) -> dict[str, Any]:
    """The entries for a call's inputs, each with its theta and sigma."""
    theta, sigma = table.digests()
    inputs = (table.positions, table.features, *_of_states(table.states))
    return {"X": Hashed(inputs), "theta": theta, "sigma": sigma}


def of_labelled(inputs: Inputs, targets: Ints) -> Hashed:
    return Hashed((inputs.features + 0.0, targets.tolist(), *_of_states(inputs.states)))


def _of_states(states: Sequence[InputState] | None) -> Iterator[object]:
    return chain.from_iterable(state.describe() for state in states or ())


def state_key(state: InputState) -> str:
    return digest(state.describe())


def circuit_key(model: Model) -> str:
    """What all models of one circuit as it was given share, whatever their readout and sites."""
    given = model.as_written
    columns = {parameter: i for i, parameter in enumerate((*given.features, *given.weights))}
    layout = None if given.circuit.layout is None else original_qubits(given.circuit)
    roles = [parameter.name for parameter in columns], [note.text for note in given.notes], layout
    return digest(chain(roles, describe_circuit(given.circuit, columns)))


def has_user_function(model: Model) -> bool:
    """Whether a function takes part in the votes that only its values on probes describe."""
    return model.head is not None or model.has_wide_interpret


def witness(model: Model, scores: Floats, outcomes: NDArray[np.uint8] | None) -> Witness:
    """Record what the user's functions make of these scores and packed outcomes."""
    fields = {}
    if outcomes is not None:
        fields["outcomes"] = Blob.of_array(outcomes, "u1")
        fields["classes"] = Blob.of_array(_classes_of(model, outcomes), "<i2")
    if model.head is not None:
        distinct = np.unique(scores, axis=0)
        fields["scores"] = Blob.of_array(distinct, "<f8")
        fields["class_scores"] = Blob.of_array(model.head(distinct), "<f8")
    return Witness(**fields)


def require_witnesses(model: Model, witnesses: Iterable[Witness | None], file: str) -> None:
    """Refuse a `file` whose draws the model's functions would have counted otherwise."""
    for seen in filter(None, witnesses):
        differs = None
        if seen.outcomes and seen.classes:
            classes = seen.classes.array("<i2")
            outcomes = seen.outcomes.array("u1").reshape(len(classes), -1)
            if (_classes_of(model, outcomes) != classes).any():
                differs = "interpret, which gives other classes for outcomes"
        if model.head is not None and seen.scores and seen.class_scores:
            scores = seen.scores.array("<f8").reshape(-1, model.readout.num_classes)
            recorded = seen.class_scores.array("<f8").reshape(len(scores), -1)
            if not model.head.agrees(model.head(scores), recorded):
                differs = "head, which gives other class scores for scores"
        if differs:
            raise Refusal(
                f"{file} belongs to a run that differs in {differs} that occurred; repeat the call "
                "with the original function, or keep this one elsewhere"
            )


def _classes_of(model: Model, packed: NDArray[np.uint8]) -> Ints:
    readout = cast(OutcomeReadout, model.readout)
    return readout.classes_of(np.unpackbits(packed, axis=1, count=len(readout.clbits)))
