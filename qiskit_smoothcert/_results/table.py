"""Shows certificates as a table, in text, in HTML and as columns for a data frame.

A printed bound is rounded to its safe side, and a user's text is escaped.
"""

import html
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._model.sites import AMPLITUDE, unit_of
from .._numbers import Bools, Floats
from .._storage.schemas import CertificateMetadata, Receipt
from .record import Record

_SHOWN_AT_EACH_END = 30
MEAN_RULE = 'They hold for the classifier that averages probabilities: predict with rule="mean".'


def columns(record: Record) -> dict[str, Any]:
    """One entry an input in each column, for a data frame."""
    decision, classes = record.decision, record.classes
    names = classes.argmax(axis=1) if classes.ndim == 2 else classes
    plain = ("status", "abstained", "radius", "p_top_lower", "p_rival_upper", "num_samples")
    return {
        "label": names[decision.label],
        **{name: np.array(getattr(decision, name)) for name in plain},
        "smallest_semi_axis": record.noise.smallest_semi_axis(decision.radius, record.inert),
        "largest_tolerance": record.noise.largest_tolerance(decision.radius),
        **{f"count_{index}": np.array(count) for index, count in enumerate(decision.counts.T)},
    }


def as_text(record: Record) -> str:
    cells = _both_ends(record)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.rjust, row, widths)).rstrip() for row in cells)
    return "\n".join([*_caption(record), *lines])


def as_html(record: Record) -> str:
    caption = "<br>".join(map(html.escape, _caption(record)))
    # The classes keep MathJax from reading a label such as "$5 to $9" as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{caption}</p>'
        f"{html_table(_both_ends(record))}</div>"
    )


def html_table(cells: list[list[str]]) -> str:
    """A table of plain texts, whose first row is its header."""

    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row) + "</tr>"

    header, *body = cells
    return (
        f'<table class="dataframe"><thead>{line(header, "th")}</thead>'
        f"<tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
    )


def _caption(record: Record) -> list[str]:
    metadata, certified = record.metadata, ~record.decision.abstained
    scope = "for each input" if metadata.simultaneous_inputs is None else "for all together"
    draw = "exact draws" if metadata.shots is None else f"{metadata.shots} shots a draw"
    target = record.procedure.target_radius
    goal = "" if target is None else f" at R = {target:g}"
    if isinstance(metadata.tolerance, list):
        goal = f" at a tolerance of {sizes_in_words(metadata.tolerance, metadata.shown_kinds)}"
    elif metadata.tolerance is not None:
        goal = f" at the tolerance that {rates_of(metadata)} allow"
        goal += f" (R = {record.device_tolerance.radius(record.noise).max():.3f})"
    if metadata.fault_rate:
        goal += f", with a fault rate of {metadata.fault_rate:.3g}"
    count = np.count_nonzero(record.decision.status == "certified")
    lines = [
        f"{count} of {certified.size} certified{goal}, alpha {metadata.alpha:g} {scope}",
        f"{metadata.method}, {draw}, noise on {metadata.noise_on}, {metadata.engine}",
        *receipt_lines(metadata),
        *(note.text for note in metadata.notes),
    ]
    if metadata.rule == "mean":
        lines.append(MEAN_RULE)
    if not metadata.complete:
        lines.append("The budget ran out before all inputs were decided.")
    return [printable(line) for line in lines]


def rates_of(metadata: CertificateMetadata) -> str:
    return f"{metadata.device.name if metadata.device else 'a device'}'s published rates"


def _both_ends(record: Record) -> list[list[str]]:
    size, end = len(record.decision.radius), _SHOWN_AT_EACH_END
    if size <= 2 * end:
        return text_rows(record, range(size))
    cells = text_rows(record, [*range(end), *range(size - end, size)])
    cells.insert(1 + end, ["..."] * len(cells[0]))
    return cells


def text_rows(record: Record, inputs: Iterable[int]) -> list[list[str]]:
    """The header, and a row for each of these inputs."""
    table, semi_axes = columns(record), _smallest_by_unit(record)
    rows = [
        [
            "input",
            "label",
            "status",
            "R",
            *(title for title, _ in semi_axes.values()),
            "tolerance",
            "p top >=",
            "p rival <=",
            "draws",
        ]
    ]
    for index in inputs:
        position = np.unravel_index(index, record.shape or (1,))
        label = printable(str(table["label"][index])) if table["num_samples"][index] else ""
        bounded = table["p_top_lower"][index] > 0
        rows.append(
            [
                ",".join(map(str, position)),
                f"({label})" if label and table["abstained"][index] else label,
                str(table["status"][index]),
                _rounded(table["radius"][index], 3, np.floor),
                *(_semi_axis(sizes[index], unit) for unit, (_, sizes) in semi_axes.items()),
                _rounded(table["largest_tolerance"][index], 4, np.floor),
                _rounded(table["p_top_lower"][index], 5, np.floor) if bounded else "-",
                _rounded(table["p_rival_upper"][index], 5, np.ceil) if bounded else "-",
                str(table["num_samples"][index]),
            ]
        )
    return rows


def sites_by_unit(kinds: Sequence[str]) -> dict[str, Bools]:
    """Which sites are shown in "rad" or in units of their own, and which in "%"."""
    is_amplitude = np.equal(kinds, AMPLITUDE)
    units = {"rad" if is_amplitude.any() else unit_of(kinds[0]): ~is_amplitude, "%": is_amplitude}
    return {unit: sites for unit, sites in units.items() if sites.any()}


def _smallest_by_unit(record: Record) -> dict[str, tuple[str, Floats]]:
    """A column of semi-axes for each unit, with its title."""
    units, radius = sites_by_unit(record.metadata.site_kinds), record.decision.radius
    titles = dict.fromkeys(units, "smallest semi-axis")
    if len(units) > 1:
        titles = {"rad": "smallest semi-axis (rad)", "%": "(amplitude)"}
    return {
        unit: (titles[unit], record.noise.smallest_semi_axis(radius, record.inert, sites))
        for unit, sites in units.items()
    }


def _semi_axis(size: float, unit: str) -> str:
    return f"{_rounded(100 * size, 2, np.floor)}%" if unit == "%" else _rounded(size, 4, np.floor)


def _rounded(bound: float, digits: int, direction: np.ufunc) -> str:
    """Round to the safe side, so that a printed bound is still a bound."""
    return f"{direction(round(bound * 10**digits, 6)) / 10**digits:.{digits}f}"


def spread_in_words(sizes: Floats, direction: np.ufunc) -> str:
    """The least, median and largest of some bounds, each rounded to its safe side."""
    ranked = np.sort(sizes)
    figures = ranked[0], ranked[(len(ranked) - (direction is np.floor)) // 2], ranked[-1]
    return "least {}, median {}, most {}".format(*(_rounded(f, 4, direction) for f in figures))


def sizes_in_words(sizes: ArrayLike, kinds: Sequence[str]) -> str:
    """Such as "0.02 rad", or "2% in amplitude, 0.03 rad in coupling" for several kinds of site."""
    by_kind = []
    for kind in dict.fromkeys(kinds):
        scale, unit = (100, "%") if kind == AMPLITUDE else (1, f" {unit_of(kind)}")
        own = scale * np.asarray(sizes)[..., np.equal(kinds, kind)]
        span = " to ".join(dict.fromkeys([f"{own.min():g}", f"{own.max():g}"]))
        by_kind.append(span + unit + (f" in {kind}" if len(set(kinds)) > 1 else ""))
    return ", ".join(by_kind)


def span_in_words(sizes: ArrayLike, unit: str) -> str:
    """Such as "1.2% to 3.4%", to two digits."""
    scale, suffix = (100, unit) if unit == "%" else (1, "")
    ends = (f"{scale * size:.2g}{suffix}" for size in (np.min(sizes), np.max(sizes)))
    return " to ".join(dict.fromkeys(ends)) + ("" if suffix else f" {unit}")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def receipt_lines(receipt: Receipt) -> list[str]:
    """Where, for how much and when, as far as each is known."""
    lines, when = [], []
    if layouts := receipt.layouts:
        opening = "Qubits" if len(layouts) == 1 else f"{len(layouts)} copies on qubits"
        lines.append(f"{opening} {', '.join(map(str, layouts))}, depth {receipt.depth}")
    if (estimate := receipt.qpu_seconds) is not None:
        lines.append(f"About {estimate:,.1f} QPU s by estimate")
        if (reported := receipt.reported_qpu_seconds) is not None:
            lines[-1] += f", {reported:,.1f} s as the service reported"
    if receipt.started and receipt.finished:
        when.append(f"ran from {_period(receipt.started, receipt.finished)}")
    if len(calibrations := receipt.calibrations) > 1:
        when.append(f"calibrations from {_period(calibrations[0], calibrations[-1])}")
    elif calibrations:
        when.append(f"calibration of {_minute(calibrations[0])} UTC")
    if times := "; ".join(when):
        lines.append(times[0].upper() + times[1:])
    return lines


def _period(start: str, end: str) -> str:
    first, last = _minute(start), _minute(end)
    return f"{first} to {last.removeprefix(first[: len('2000-01-01 ')])} UTC"


def _minute(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone(UTC):%Y-%m-%d %H:%M}"
