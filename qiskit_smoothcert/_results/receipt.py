"""The receipt: what a call cost on a device, and when and where it ran.

`Certification` puts it into the metadata, the certificate file checks it, and the table prints it.
A figure is None unless it is known for every job, since a part would be taken for the whole.
"""

from datetime import UTC, datetime
from typing import Any

from .._engines.base import Footprint
from .._engines.usage import Usage
from .._numbers import real_number, whole_number


def no_receipt() -> dict[str, Any]:
    """The entries for a simulator that stands for no device, or in a file of version 1."""
    unknown = dict.fromkeys(("qpu_seconds", "reported_qpu_seconds", "started", "finished", "depth"))
    return {**unknown, "calibrations": [], "layouts": []}


def receipt(usage: Usage, footprint: Footprint | None) -> dict[str, Any]:
    entries = no_receipt()
    if footprint is not None:
        entries |= {"layouts": [*map(list, footprint.layouts)], "depth": footprint.depth}
    if reports := [report for _, report in usage.jobs()]:
        # A job that failed is paid for, but the certificates are about those that cast votes.
        voted = [report for report in reports if report.completed or not report.final]
        entries |= {
            "qpu_seconds": usage.estimated,
            "reported_qpu_seconds": _of_all(sum, [report.seconds for report in reports]),
            "started": _of_all(min, [report.started for report in voted]),
            "finished": _of_all(max, [report.finished for report in voted]),
            "calibrations": sorted({report.calibration for report in voted if report.calibration}),
        }
    return entries


def _of_all(combine: Any, values: list[Any]) -> Any:
    return combine(values) if values and None not in values else None


def recalibration_note(metadata: dict[str, Any]) -> str | None:
    if (count := len(metadata["calibrations"])) < 2:
        return None
    return (
        f"The device was recalibrated during the run, whose jobs ran under {count} calibrations. "
        "The certificates assume that it behaved alike under all; to do without that, certify "
        "again in fewer and shorter jobs, or in a Session."
    )


def as_run(
    site_qubits: list[list[int]], own: list[list[int]], ran_on: list[list[int]]
) -> list[list[int]]:
    """Each site's qubits on the layouts that ran: a resumed run keeps those that it began on."""
    moved = dict(zip(own[0], ran_on[0], strict=False)) if ran_on else {}
    return [[moved.get(qubit, qubit) for qubit in site] for site in site_qubits]


def check_receipt(metadata: dict[str, Any]) -> None:
    """Refuse entries of a file that are not what their names say."""
    for name in ("qpu_seconds", "reported_qpu_seconds"):
        if metadata[name] is not None:
            real_number(name, metadata[name], zero=True)
    if metadata["layouts"] or metadata["depth"] is not None:
        whole_number("depth", metadata["depth"], least=0)
    for layout in metadata["layouts"]:
        for qubit in layout:
            whole_number("a qubit in layouts", qubit, least=0)
    for time in [metadata["started"], metadata["finished"]]:
        if time is not None:
            _minute(time)
    for time in metadata["calibrations"]:
        _minute(time)


def receipt_lines(metadata: dict[str, Any]) -> list[str]:
    """Where, for how much and when, as far as each is known."""
    lines, when = [], []
    if layouts := metadata["layouts"]:
        opening = "Qubits" if len(layouts) == 1 else f"{len(layouts)} copies on qubits"
        lines.append(f"{opening} {', '.join(map(str, layouts))}, depth {metadata['depth']}")
    if (estimate := metadata["qpu_seconds"]) is not None:
        lines.append(f"About {estimate:,.1f} QPU s by estimate")
        if (reported := metadata["reported_qpu_seconds"]) is not None:
            lines[-1] += f", {reported:,.1f} s as the service reported"
    if metadata["started"] and metadata["finished"]:
        when.append(f"ran from {_period(metadata['started'], metadata['finished'])}")
    if len(calibrations := metadata["calibrations"]) > 1:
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
