"""The classifier file."""

import zlib
from typing import Any, NamedTuple

from qiskit.exceptions import QiskitError

from ._arrays import Floats
from ._certify.call import Seed
from ._files import FilePath, read_document, write_document
from ._model.design import Design
from ._model.files import ReadoutNeeded, design_from_json, design_to_json
from ._model.labels import Labels, classes_from_json, classes_to_json, given_classes
from ._model.readout import Interpret
from ._model.vectors import per_site, read_theta
from ._streams import resolve_seed
from .training import History

VERSION = 1


class Saved(NamedTuple):
    """What the file holds."""

    design: Design
    theta: Floats | None
    sigma: Floats
    classes: Labels | None
    shots: int | str | None
    seed: Seed
    history: History | None
    columns: list[str]
    """The column names of the data frame that it was fitted on, if it was."""


def write(path: FilePath, saved: Saved) -> None:
    content: dict[str, Any] = {
        "theta": None if saved.theta is None else saved.theta.tolist(),
        "sigma": saved.sigma.tolist(),
        "classes": None if saved.classes is None else classes_to_json(saved.classes),
        "columns": saved.columns,
        "shots": saved.shots,
        "seed": saved.seed.value,
        "seed_given": saved.seed.given,
        **design_to_json(saved.design),
        "history": None if saved.history is None else saved.history.to_dict(),
    }
    write_document(path, "classifier", VERSION, content)


def read(path: FilePath, interpret: Interpret | None) -> Saved:
    document = read_document(path, "classifier", VERSION)
    try:
        design = design_from_json(document, interpret)
        model, theta, classes = design.model, document["theta"], document["classes"]
        return Saved(
            design,
            None if theta is None else read_theta(theta, model),
            per_site("sigma", document["sigma"], model.site_names),
            None if classes is None else given_classes(classes_from_json(classes), model.readout),
            document["shots"],
            Seed(resolve_seed(document["seed"]), document["seed_given"]),
            None if document["history"] is None else History.from_dict(document["history"]),
            list(document["columns"]),
        )
    except ReadoutNeeded as error:
        raise ValueError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, zlib.error, QiskitError) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Restore it or save it again") from error
