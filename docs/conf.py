"""Sphinx configuration."""

import shutil
from pathlib import Path

import qiskit_smoothcert

project = "qiskit_smoothcert"
copyright = "2026, the qiskit_smoothcert developers"
release = qiskit_smoothcert.__version__
language = "en"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "myst_nb",
    "qiskit_sphinx_theme",
]
exclude_patterns = ["_build"]
html_theme = "qiskit-ecosystem"
html_title = f"{project} {release}"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
myst_enable_extensions = ["attrs_inline", "deflist", "dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True

# The tutorials are committed with their outputs, and are run by tests/test_tutorials.py.
nb_execution_mode = "off"
_docs = Path(__file__).parent
shutil.rmtree(_docs / "tutorials", ignore_errors=True)
(_docs / "tutorials").mkdir()
for _notebook in (_docs.parent / "tutorials").glob("*.ipynb"):
    # The copies lie inside docs/, so their links to its pages are shorter.
    _text = _notebook.read_text(encoding="utf-8").replace("](../docs/", "](../")
    (_docs / "tutorials" / _notebook.name).write_text(_text, encoding="utf-8")
