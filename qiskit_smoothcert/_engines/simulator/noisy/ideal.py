"""The kernel of live qubits without noise, on which the ideal simulator runs wide circuits."""

from functools import partial

import numpy as np
from qiskit import QuantumCircuit

from ...._circuits.flatten import flattened
from ...._model.inputs import InputState
from ...._model.model import Model
from ...._model.readout import ObservableReadout, OutcomeReadout
from ...device.measure import BasisMeasurement, basis_measurements, measurement_bases
from ..angles import AngleTable
from ..arrays import WIDEST_GATE
from ..gates import MAX_QUBITS, ReachingGates
from .channels import Channels, operations_of
from .live import LiveQubits
from .readout import Measured, MeasuredObservables, MeasuredOutcomes
from .starts import Preparation


def ideal_kernel(
    model: Model, cone: ReachingGates, table: AngleTable, shots: int | None
) -> LiveQubits:
    measured: Measured
    if isinstance(readout := model.readout, OutcomeReadout):
        measured = MeasuredOutcomes(readout, cone.qubit_of, Channels().measured_sign)
    else:
        qubits = range(model.template.num_qubits)
        signs = dict.fromkeys(qubits, np.eye(4)[1:])
        measured = MeasuredObservables(readout, qubits, signs, partial(_measurements, readout))
    operations = operations_of(cone.gates, table, Channels())
    return LiveQubits(model, table, operations, measured, partial(_prepare, model), shots)


def _measurements(readout: ObservableReadout) -> list[BasisMeasurement]:
    return basis_measurements(readout, measurement_bases(readout), "basis")


def _prepare(model: Model, state: InputState) -> Preparation:
    if isinstance(state.given, QuantumCircuit) and state.given.num_qubits > MAX_QUBITS:
        placed = QuantumCircuit(model.template.num_qubits).compose(state.given, model.input_qubits)
        wide = {s.name for s in placed.data if s.is_standard_gate() and len(s.qubits) > WIDEST_GATE}
        return Preparation.of(flattened(placed, also=wide), Channels())
    return Preparation([(state.amplitudes, model.input_qubits)], [])
