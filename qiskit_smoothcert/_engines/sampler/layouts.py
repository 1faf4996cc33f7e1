"""Chooses the qubits for copies of a circuit, and checks those that were chosen earlier.

`select` calls it. A *layout* lists one copy's physical qubits. No two layouts share a qubit and no
coupler joins two, since certificates assume that no copy feels what another one runs.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from ..base import Copies
from .compiled_model import CompiledModel, Layout
from .device import Device
from .placement import best_layout, moved

_WORST_AUTO_COPY = 3.0
"""``"auto"`` takes no copy that expects more than this many times the errors of the best one."""
_NEGLIGIBLE_ERRORS = 0.05


def placed(copies: Copies, compiled: CompiledModel, device: Device) -> Copies:
    """The copies with their layouts on this device. Those that they have there are kept."""
    if any(b.circuit.has_control_flow_op() for b in compiled.circuits(None).bindables):
        raise ValueError(
            "copies of a circuit with control flow would wait for each other's measurements, and "
            "so would not be independent; pass copies=1"
        )
    if copies.device == device.name:
        if problem := _problem(copies.layouts, compiled, device):
            raise ValueError(
                f"the classifier's layouts on {device.name} no longer fit: {problem}; choose new "
                f"ones with with_options(sampler=..., copies={copies.asked!r}) on a classifier "
                "without a sampler, and certify again"
            )
        return copies
    found = _best_first(compiled, device)
    if isinstance(copies.asked, int):
        chosen = [layout for layout, _ in islice(found, copies.asked)]
        if len(chosen) < copies.asked:
            raise ValueError(
                f"copies={copies.asked} does not fit on {device.name}, which has room for "
                f"{max(1, len(chosen))} with an idle qubit between them; pass that many at most, "
                'or copies="auto"'
            )
    else:
        chosen, most = [], math.inf
        for layout, errors in found:
            if errors > (most := min(most, _WORST_AUTO_COPY * errors + _NEGLIGIBLE_ERRORS)):
                break
            chosen.append(layout)
    return Copies(copies.asked, device.name, tuple(chosen) or (compiled.layout,))


def _best_first(compiled: CompiledModel, device: Device) -> Iterator[tuple[Layout, float]]:
    """Layouts with their expected number of errors, each the best among the qubits left over."""
    own, circuits = compiled.layout, [b.circuit for b in compiled.circuits(None).bindables]
    circuit = max(circuits, key=len)
    free = set(range(device.target.num_qubits))
    while (places := best_layout(circuit, set(own), device.part(free))) is not None:
        layout = tuple(places[qubit] for qubit in own)
        if not free.issuperset(layout) or _problem([layout], compiled, device):
            return
        fidelity = device.fidelity(moved(circuit, places, device.target.num_qubits))
        if fidelity <= 0:
            return
        yield layout, -math.log(fidelity)
        free -= _with_neighbours(layout, device)


def _problem(layouts: Sequence[Layout], compiled: CompiledModel, device: Device) -> str | None:
    own, taken, width = compiled.layout, set[int](), device.target.num_qubits
    for layout in layouts:
        if len(set(layout) & set(range(width))) != len(own) or len(layout) != len(own):
            return f"the circuit needs {len(own)} of {width} qubits, but one has {list(layout)}"
        if not taken.isdisjoint(layout):
            return f"{list(layout)} touches another copy"
        taken |= _with_neighbours(layout, device)
        for bindable in compiled.circuits(None).bindables:
            circuit = moved(bindable.circuit, dict(zip(own, layout, strict=True)), width)
            if violation := device.violation(circuit):
                return violation
    return None


def _with_neighbours(layout: Layout, device: Device) -> set[int]:
    """A coupler counts even if it is broken, and where all qubits meet, all are neighbours."""
    if device.target.qargs is None or device.target.build_coupling_map() is None:
        return set(range(device.target.num_qubits))
    own = set(layout)
    return own.union(*(qubits for qubits in device.couplers if not own.isdisjoint(qubits)))
