"""Reads back what a figure shows."""

import io
from xml.etree import ElementTree

import matplotlib


def artist(ax, label):
    """The one thing whose legend entry starts with `label`."""
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    (found,) = [handle for handle, name in entries if name.startswith(label)]
    return found


def rendered_texts(ax):
    """The strings of the finished figure; a formula would be split into its symbols."""
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    texts = ElementTree.fromstring(file.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return {(text.text or "").replace("\N{ZERO WIDTH SPACE}", "") for text in texts}
