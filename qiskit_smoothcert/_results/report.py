"""The report: one HTML page that explains certificates to a reader who did not make them.

`Certificates.save_report` and the ``report`` command come here. The page has no script and loads
nothing. It claims no more than the record proves, and any text in the record may be a stranger's,
so the sections are written as plain text and only the functions at the end make markup.
"""

import base64
import html
import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from qiskit.utils.optionals import HAS_MATPLOTLIB

from .._engines.device.error_rates import rate_at_ceiling
from .._model.error_models import ERROR_MODELS
from .._model.sites import AMPLITUDE, FEATURE, gate_of
from .._numbers import Bools
from .._storage.files import FilePath, check_replaceable, check_writable, write_text
from ..stats._settings import FIXED_METHODS
from . import figures, table
from .map_layout import MAX_IN_A_LINE
from .record import Record
from .verdict import ceilings_in_words, faults_in_words, first_names, verdict_on

_MAX_ROWS = 60
"""A longer table is folded away, and its weakest rows are shown in its place."""
_WEAKEST_ROWS = 25
_REMARKS = {
    "cz-as-pulses", "handed-to-aer", "light-cone", "moved", "precision-missed",
    "undecided-mixture", "unsmoothed",
}  # fmt: skip
"""The codes of the notes that say how the run went, and not what could change an answer."""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: white;
  max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7em; line-height: 1.2 }
h2 { font-size: 1.25em; margin-top: 1.8em; border-bottom: 1px solid #ccc; break-after: avoid }
li { margin: 0.3em 0 }
.verdict { font-size: 1.15em; font-weight: 600; padding: 0.7em 1em; background: #f1f4f7;
  border-left: 4px solid #555 }
figure { margin: 1.5em 0; break-inside: avoid }
img { display: block; width: 100%; max-width: 40em; margin: 0 auto 0.5em }
figcaption, dl, table, pre { font-size: 0.875em }
dl { display: grid; grid-template-columns: 11em 1fr; gap: 0.25em 1em }
dt { font-weight: 600 }
dd { margin: 0 }
pre { white-space: pre-wrap; background: #f1f4f7; padding: 0.7em 1em }
summary { cursor: pointer; margin: 1em 0 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 0.15em 0.5em; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #e3e3e3 }
th { white-space: normal; overflow-wrap: normal; vertical-align: bottom }
td:nth-child(2) { white-space: normal; min-width: 4em }
tr, section:last-child { break-inside: avoid }
@page { margin: 18mm }
@media print {
  body { font-size: 10pt; max-width: none; margin: 0; padding: 0 }
  img { max-width: 34em }
  .scroll { overflow: visible }
  details:not([open]) { display: none }
}
"""


def write_report(record: Record, correct: Bools | None, path: FilePath, title: str | None) -> None:
    """Write the page; `correct` tells for each input whether its label is the true one."""
    if title is not None and not isinstance(title, str):
        raise TypeError(f"title must be text, got {title!r:.60}")
    check_writable(path)
    sections = {
        "Verdict": [*_verdict(record, correct)],
        "The circuit and the data": [_terms(_subject(record))],
        "What is claimed": [*_claim(record)],
        "The device's published rates": [*_rates(record)],
        "What is not covered": [_list(_limits(record))],
        "How much error is covered": [*_sizes(record, correct)],
        "Inputs": [*_inputs(record, correct)],
        "Receipt": [_terms(_receipt(record))],
        "How to verify this": [*_how_to_verify()],
    }
    body = "\n".join(
        "\n".join([f"<section>{_tag('h2', heading)}", *parts, "</section>"])
        for heading, parts in sections.items()
        if parts
    )
    title = title or "Certified robustness of a quantum classifier"
    write_text(
        check_replaceable(path, "report", mark=_POLICY.encode()),
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', title)}<style>{_STYLE}</style></head>\n"
        f"<body>{_tag('h1', title)}\n{body}\n</body></html>",
    )


def _verdict(record: Record, correct: Bools | None) -> Iterator[str]:
    metadata, certified = record.metadata, _certified(record)
    size, noun = certified.size, "input" if record.has_one_classifier else "result"
    yield _tag(
        "p",
        f"For {certified.sum():,} of {_count(size, noun)}, the smoothed classifier's answer is "
        f"certified to survive {_goal(record)}.",
        "verdict",
    )
    facts = []
    if not metadata.complete:
        facts.append("The budget ran out before all inputs were decided, so this run is partial.")
    if not record.has_one_classifier:
        facts.append(
            f"The {_count(size, noun)} have the shape {record.shape} and are for several theta or "
            "sigma. Every count and figure here pools those classifiers. For a report on one of "
            "them, certify it in its own PUB."
        )
    if missed := size - certified.sum():
        facts.append(
            f"For the other {missed:,}, that is not proven. This does not mean that such an error "
            "changes the answer."
        )
    if correct is None:
        facts.append(
            "No true labels were given, so this page does not say which answers are right."
        )
    else:
        passed = np.count_nonzero(certified & correct)
        facts.append(
            f"Right and certified: {passed:,} of {size:,} ({_percent(passed / size)}). Certified "
            f"but wrong: {certified.sum() - passed:,}. This counts these {noun}s, and no others."
        )
    facts.append(f"The circuits ran on this simulator or device: {metadata.engine}.")
    if metadata.shots is None:
        facts.append(
            "Its votes use exact scores, which no hardware gives. A classifier with shots is "
            "another one, and needs certificates of its own."
        )
    yield _list(facts)


def _subject(record: Record) -> Iterator[tuple[str, Any]]:
    metadata, circuit = record.metadata, record.metadata.circuit
    weights = _count(len(metadata.weights), "weight")
    inputs = _count(math.prod(metadata.input_shape), "input")
    if circuit is None:
        yield "Circuit", f"{weights}; the file records no more of it"
    else:
        gates = ", ".join(f"{count:,} {name}" for name, count in circuit.gates.items())
        yield "Circuit", f"{_count(circuit.qubits, 'qubit')} and {weights}: {gates}"
        yield "Readout", "the expectations of observables" if circuit.reads_observables else "bits"
    if metadata.prepares_states:
        inputs += ", each a quantum state"
    elif circuit is not None and circuit.features:
        inputs += (
            f" with {_count(len(circuit.features), 'feature')}: {first_names(circuit.features)}"
        )
    yield "Data", inputs
    yield "Classes", first_names([str(label) for label in record.classes], _MAX_ROWS)


def _rates(record: Record) -> Iterator[str]:
    """What was certified, beside what the device's rates allow."""
    metadata, device = record.metadata, record.metadata.device
    if device is None:
        return
    rows = [["Error", "Published", "Which allows", "Certified"]]
    ceilings = np.array(device.ceilings or np.zeros((1, len(metadata.sites))))
    for unit, sites in table.sites_by_unit(metadata.site_kinds).items():
        kind, part = (AMPLITUDE, "Drive pulse") if unit == "%" else ("coupling", "Two-qubit pulse")
        if not (own := ceilings[:, sites][ceilings[:, sites] > 0]).size:
            continue
        rates = [rate_at_ceiling(kind, size) for size in (own.min(), own.max())]
        asked = "all of that" if isinstance(metadata.tolerance, str) else "see each input"
        if isinstance(metadata.tolerance, list):
            asked = table.span_in_words(np.array(metadata.tolerance)[sites], unit)
        infidelity = f"{table.span_in_words(rates, '%')} infidelity"
        rows.append([part, infidelity, table.span_in_words(own, unit), asked])
    if device.published_fault_rate is not None:
        allowed, certified = (
            f"{rate:.1%} of shots" for rate in (device.published_fault_rate, metadata.fault_rate)
        )
        rows.append(["Ruined shots", "gate and readout errors, T1 and T2", allowed, certified])
    yield _table(rows)
    words = ceilings_in_words(metadata) if isinstance(metadata.tolerance, str) else []
    if metadata.fault_rate:
        words.append(faults_in_words(metadata))
    yield from (_tag("p", text) for text in words)


def _goal(record: Record) -> str:
    """The errors that the status "certified" is about."""
    metadata, target = record.metadata, record.procedure.target_radius
    sites = _count(len(metadata.sites), ERROR_MODELS[metadata.noise_on].site_noun)
    if isinstance(metadata.tolerance, str):
        return f"every error on {sites} that {table.rates_of(metadata)} allow"
    if metadata.tolerance is not None:
        size = table.sizes_in_words(metadata.tolerance, metadata.shown_kinds)
        if len(metadata.sites) > 1:
            sites += " at once"
        own = (
            " Each site has its own tolerance"
            if _varies_within_a_kind(metadata.tolerance, metadata.site_kinds)
            else ""
        )
        return f"errors of up to {size}, of either sign, on {sites}" + (own and f".{own}")
    if target is not None:
        return f"errors on {sites} up to a radius of R = {target:g}, in units of sigma"
    sizes = record.noise.largest_tolerance(record.decision.radius)[_certified(record)]
    if not sizes.any():
        return f"some error on {sites}, within the radius that the table gives"
    return (
        f"some error on {sites}. No tolerance was asked for, so each has its own, on all sites at "
        f"once and {_unit(record)}: {table.spread_in_words(sizes, np.floor)}"
    )


def _claim(record: Record) -> Iterator[str]:
    metadata = record.metadata
    scores = "exact class scores" if metadata.shots is None else _count(metadata.shots, "shot")
    error_model = ERROR_MODELS[metadata.noise_on]
    site = f"a {error_model.site_noun}"
    if error_model.calibrated:
        site = "a qubit's drive amplitude, or a coupler's strength or one of its phases"
    idle = first_names(metadata.idle_sites)
    answer = (
        "answers with the class whose probability is the largest on average"
        if metadata.rule == "mean"
        else "gives each draw one vote, and answers with the class that is most likely to get it"
    )
    yield _tag(
        "p",
        f"A site is a quantity whose error moves the circuit's angles; here each is {site}. A draw "
        f"runs the circuit with Gaussian noise of size sigma on the sites, and takes {scores}. The "
        f"smoothed classifier {answer}. "
        "A certificate says that this answer stays the same under every fixed error at the sites "
        "whose length, in units of sigma, is at most the input's radius R."
        + (f" That length leaves out {idle}, which cannot affect it here." if idle else ""),
    )
    predict = 'predict(rule="mean")' if metadata.rule == "mean" else "predict()"
    yield _tag(
        "p",
        f"To rely on it, answer with the classifier's {predict}, with the same shots. It says that "
        "an answer is stable, not that it is right.",
    )
    risk = f"For each input, the chance of a false certificate is at most {metadata.alpha:g}."
    if (together := metadata.simultaneous_inputs) is not None:
        risk = (
            f"The chance of any false certificate among the call's {_count(together, 'input')} is "
            f"at most {metadata.alpha:g}."
        )
    elif (size := len(record.uniforms)) > 1:
        risk += f" Among {size:,}, up to {size * metadata.alpha:g} false ones are expected."
    yield _tag("p", f"The draws are random, so a certificate can be false. {risk}")


def _limits(record: Record) -> Iterator[str]:
    """What could change a certified answer, the likeliest to matter first."""
    metadata = record.metadata
    verdict = verdict_on(metadata, "", _certified(record))
    if metadata.has_device_faults:
        yield (
            "A device that does not fit the model, or whose rates have drifted past it. "
            "Certificates.applies_to compares the rates of the day."
        )
    else:
        yield (
            f"Any other engine than the one that took the votes ({metadata.engine}), any other "
            "noise than it had then, and drift during the run."
        )
    yield "The bare circuit, without the added noise."
    if gates := Counter(map(gate_of, verdict.uncovered_gates)):
        yield f"These gates are assumed exact: {', '.join(f'{n} {k}' for k, n in gates.items())}."
    if bare := np.flatnonzero(~record.sigma.all(axis=0) & ~record.idle).tolist():
        names = first_names([metadata.sites[site] for site in bare])
        yield f"No error is covered where sigma is 0, as it is on: {names}."
    remarks = {note.text for note in metadata.notes if note.code in _REMARKS}
    if metadata.device is not None and metadata.fault_rate:  # It stands beside the rates.
        remarks.add(faults_in_words(metadata))
    yield from (note for note in verdict.notes if note not in remarks)


def _sizes(record: Record, correct: Bools | None) -> Iterator[str]:
    procedure, metadata = record.procedure, record.metadata
    if _stopped_early(record):
        goal = "target radius" if metadata.tolerance is None else "tolerance"
        yield _tag(
            "p",
            f"A call with a {goal} stops early: each input draws only until that is decided. So "
            f"the sizes here are not the most that could be proven. To find that, certify without "
            f"a {goal}.",
        )
    elif count := int(np.sum(record.decision.counts.max(axis=1) == procedure.num_samples)):
        yield _tag(
            "p",
            f"All {procedure.num_samples:,} draws agreed for {_count(count, 'result')}. Their "
            "sizes are only the most that so many draws can show, and more draws could prove more.",
        )
    if not HAS_MATPLOTLIB:
        yield _tag(
            "p",
            "The figures are missing, since Matplotlib was not installed. To get them, run pip "
            "install matplotlib and write this report again.",
        )
        return
    if not _stopped_early(record):  # Otherwise the curve is a rectangle.
        yield _curve(record, correct)
    if figures.has_map(record):
        yield _figure(
            lambda ax: figures.device_map(record, slice(None), ax),
            "A map of the qubits and couplers, coloured by the error that each tolerates",
            "How far each part may be off while all the others are exact, at the median over the "
            "inputs. A disc is a qubit, a line is a coupler, and a diamond is the phase that a "
            "coupler puts on the nearer qubit. Grey parts have no site."
            + (" The map shows the first copy." if len(metadata.layouts) > 1 else ""),
            height=2.8 if len({*chain(*metadata.site_qubits)}) <= MAX_IN_A_LINE else 5.6,
        )


def _curve(record: Record, correct: Bools | None) -> str:
    passed = ~record.decision.abstained & (True if correct is None else correct)
    # A site without noise tolerates nothing, so that every tolerance on all sites would be 0.
    by_tolerance = bool(record.sigma[:, ~record.idle].all())
    what = "certified" if correct is None else "right and certified"

    def draw(ax: Any) -> None:
        column = "largest_tolerance" if by_tolerance else "radius"
        figures.accuracy_curve(record, passed, column, False, None, ax)
        ax.set_ylabel(what.capitalize())

    size = "each radius"
    if by_tolerance:
        size = f"an error of each size on all sites at once, {_unit(record)}"
    caption = f"The share of these inputs that are {what} for {size}."
    return _figure(draw, f"A curve of the share of inputs that are {what}", caption, height=3.2)


def _inputs(record: Record, correct: Bools | None) -> Iterator[str]:
    size = len(record.uniforms)
    header, *rows = _without_constant_columns(record, table.text_rows(record, range(size)))
    if correct is not None:
        header.insert(2, "right")
        for row, right, votes in zip(rows, correct, record.decision.num_samples, strict=True):
            row.insert(2, "yes" if right else "no" if votes else "")
    legend = (
        "A label in parentheses abstains: nothing is certified for it. The status refuted means "
        "that the vote is not clear enough for the target, and undecided that the draws did not "
        "prove it."
    )
    if "R" in header:
        legend += (
            " The smallest semi-axis is how far any one site may be off alone. The tolerance is "
            f"how far all may be off at once, {_unit(record)}. R follows from the bounds on the "
            "top class and its rivals. Every bound is rounded to its safe side."
        )
    yield _tag("p", legend)
    if size <= _MAX_ROWS:
        yield _table([header, *rows])
        return
    weakest = np.lexsort((record.decision.radius, _certified(record)))[:_WEAKEST_ROWS]
    statuses = Counter(record.decision.status.tolist()).most_common()
    yield _tag(
        "p",
        f"Of {size:,} in all, {', '.join(f'{n:,} are {status}' for status, n in statuses)}. These "
        f"are the {_WEAKEST_ROWS} with the least proven. The whole table is printed only if it is "
        "unfolded on the screen.",
    )
    yield _table([header, *(rows[index] for index in weakest)])
    yield f"<details>{_tag('summary', f'All {size:,} rows')}{_table([header, *rows])}</details>"


def _without_constant_columns(record: Record, cells: list[list[str]]) -> list[list[str]]:
    """After a run with a tolerance, the figures that follow from an input's status are left out."""
    if record.metadata.tolerance is None:
        return cells
    header, *rows = cells
    statuses = len({row[header.index("status")] for row in rows})
    kept = [
        column
        for column, name in enumerate(header)
        if name in ("input", "label", "status")
        or len({(row[header.index("status")], row[column]) for row in rows}) > statuses
    ]
    return [[row[column] for column in kept] for row in cells]


def _receipt(record: Record) -> Iterator[tuple[str, Any]]:
    metadata, draws = record.metadata, record.decision.num_samples
    yield "Engine", metadata.engine
    for index, line in enumerate(table.receipt_lines(metadata)):
        yield "" if index else "Run", line
    yield from (("Note", note.text) for note in metadata.notes if note.code in _REMARKS)
    yield "Method", f"{metadata.method}, {metadata.bound} bound, rule {metadata.rule}"
    yield "Draws", f"{draws.sum():,} in all, of at most {metadata.num_samples:,} an input"
    yield "Noise on", metadata.noise_on
    yield "Shots a draw", metadata.shots or "none, since the scores are exact"
    low, high = record.sigma.min(axis=0), record.sigma.max(axis=0)
    sigmas = [
        f"{site} = {' to '.join(dict.fromkeys([f'{least:.3g}', f'{most:.3g}']))}"
        for site, least, most in zip(metadata.sites, low, high, strict=True)
    ]
    unit = _unit(record)
    if AMPLITUDE in metadata.site_kinds:
        unit = "of a factor's logarithm on amplitudes, and in radians elsewhere"
    yield "Sigma", f"{first_names(sigmas, _MAX_ROWS)} ({unit})"
    if metadata.job_ids:
        yield "Jobs", first_names(metadata.job_ids, _MAX_ROWS)
    yield "Seed", metadata.seed
    yield "Circuit's hash", metadata.fingerprint
    yield "Software", ", ".join(f"{name} {number}" for name, number in metadata.versions.items())


def _how_to_verify() -> Iterator[str]:
    yield _tag(
        "p",
        "This page is a summary, and anyone could have edited it. Ask its author for the files "
        "that Certificates.save and SmoothedClassifier.save write, and run:",
    )
    yield _tag("pre", "python -m qiskit_smoothcert verify certificates.json --model model.json")
    yield _tag(
        "p",
        "That recomputes every radius from the raw votes, and checks that they are about that "
        "classifier. It cannot check that the votes were honestly taken. To make this page again "
        "from the file, run:",
    )
    yield _tag("pre", "python -m qiskit_smoothcert report certificates.json")


def _stopped_early(record: Record) -> bool:
    return (
        record.procedure.target_radius is not None and record.procedure.method not in FIXED_METHODS
    )


def _certified(record: Record) -> Bools:
    return np.asarray(record.decision.status == "certified")


def _varies_within_a_kind(tolerance: list[float], kinds: list[str]) -> bool:
    return len(set(zip(kinds, tolerance, strict=True))) > len(set(kinds))


def _unit(record: Record) -> str:
    if FEATURE in record.metadata.site_kinds:
        return "in each feature's own unit"
    if record.metadata.scaled_gates:
        return "in each weight's own unit"
    has_drives = AMPLITUDE in record.metadata.site_kinds
    return "as a fraction on amplitudes and in radians elsewhere" if has_drives else "in radians"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _percent(share: float) -> str:
    """Rounded down, so that a bound stays one and only all is 100%."""
    return f"{math.floor(round(1000 * share, 6)) / 10:g}%"


def _tag(name: str, text: Any, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{html.escape(table.printable(text))}</{name}>"


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>"


def _terms(entries: Iterable[tuple[str, Any]]) -> str:
    known = (_tag("dt", term) + _tag("dd", text) for term, text in entries if text is not None)
    return f"<dl>{''.join(known)}</dl>"


def _table(cells: list[list[str]]) -> str:
    return f'<div class="scroll">{table.html_table(cells)}</div>'


def _figure(draw: Callable[[Any], Any], description: str, caption: str, height: float) -> str:
    """A bitmap, whose size does not grow with the inputs, drawn without the user's own style."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context("default"):
        figure = Figure((6.4, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(image := io.BytesIO(), format="png", dpi=200, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f'<figure><img alt="{html.escape(description)}" src="{source}">'
        f"{_tag('figcaption', caption)}</figure>"
    )
