"""The tutorials run from top to bottom, and show no warning that their text does not explain."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIALS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))


def warning_shown(cell):
    errors = (out.text for out in cell.get("outputs", ()) if out.get("name") == "stderr")
    return next((text for text in errors if "Warning: " in text), None)


@pytest.mark.docs
@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial(path, tmp_path):
    """A cell has the tag "warns" if the text around it explains a warning."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {cell.source: text for cell in notebook.cells if (text := warning_shown(cell))}
    explained = [cell.source for cell in notebook.cells if "warns" in cell.metadata.get("tags", ())]
    assert list(shown) == explained, "\n".join(shown.values())
