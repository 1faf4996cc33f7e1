"""Other simulators, each as several ways to run a workload; the benchmark keeps the fastest.

A way is a function that simulates some draws and returns the last final state, if it has one.
Lightning and Qulacs get their gates ready-made: drawing angles, building matrices, reading the
state and voting are all left out of their time.
"""

from functools import partial

import numpy as np
import qulacs
from pennylane_lightning.lightning_qubit_ops import StateVectorC64
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import Operator, Statevector
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import Collect2qBlocks, ConsolidateBlocks
from qiskit_aer.primitives import SamplerV2

from ._workloads import SIGMA

_LIGHTNING_GATES = {
    "rx": "RX", "ry": "RY", "rz": "RZ", "cx": "CNOT", "crx": "CRX", "cry": "CRY", "crz": "CRZ",
    "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ",
}  # fmt: skip


def _bound(workload):
    return workload.circuit.remove_final_measurements(False).assign_parameters(workload.theta)


def _fused(workload):
    passes = PassManager([Collect2qBlocks(), ConsolidateBlocks(force_consolidate=True)])
    return passes.run(_bound(workload))


def _steps(circuit):
    return [(s.operation, [circuit.find_bit(q).index for q in s.qubits]) for s in circuit.data]


def final_state(workload):
    start = workload.state or Statevector.from_int(0, 2**workload.circuit.num_qubits)
    return start.evolve(_fused(workload)).data


def lightning(workload):
    """The bare single-precision kernels, on fused blocks and on their own named gates."""
    width = workload.circuit.num_qubits
    state = StateVectorC64(width)
    out = np.empty(2**width, np.complex64)
    reset = state.resetStateVector
    if workload.state is not None:
        reset = partial(state.updateData, workload.state.data.astype(np.complex64))

    def wires(qubits):
        return [width - 1 - qubit for qubit in qubits]

    blocks = [
        (
            state.applyMatrix,
            (np.array(Operator(op).data, np.complex64, order="C"), wires(on)[::-1], False),
        )
        for op, on in _steps(_fused(workload))
    ]
    gates = [
        (getattr(state, _LIGHTNING_GATES[op.name]), (wires(on), False, list(op.params)))
        for op, on in _steps(_bound(workload))
    ]

    def run(calls, draws):
        for _ in range(draws):
            reset()
            for function, arguments in calls:
                function(*arguments)
        return lambda: (state.getState(out), out)[1]

    return [partial(run, blocks), partial(run, gates)]


def qulacs_circuits(workload):
    """One prebuilt circuit, of fused blocks or of its own gates."""
    width = workload.circuit.num_qubits
    state = qulacs.QuantumState(width)
    start = qulacs.QuantumState(width)
    if workload.state is not None:
        start.load(workload.state.data)

    def built(circuit):
        gates = qulacs.QuantumCircuit(width)
        for op, on in _steps(circuit):
            if op.name == "cx":
                gates.add_CNOT_gate(*on)
            elif op.name in ("rx", "ry", "rz"):
                getattr(gates, f"add_Rot{op.name[1].upper()}_gate")(*on, *op.params)
            else:
                gates.add_dense_matrix_gate(on, Operator(op).data)
        return gates

    def run(gates, draws):
        for _ in range(draws):
            state.load(start)
            gates.update_quantum_state(state)
        return state.get_vector

    return [partial(run, built(circuit)) for circuit in (_fused(workload), _bound(workload))]


def aer_defaults(workload):
    return [_aer(workload, 1024)]


def aer_tuned(workload):
    """One shot in single precision, with each of the fusion settings that can pay."""
    fusions = [{"fusion_enable": False}, {"fusion_threshold": 1, "fusion_max_qubit": 2}]
    return [
        _aer(workload, 1, method="statevector", precision="single", **fusion, **binding)
        for fusion in fusions
        for binding in ({}, {"runtime_parameter_bind_enable": True})
    ]


def _aer(workload, shots, **options):
    measured = workload.circuit.copy()
    if not measured.num_clbits:
        measured.measure_all()
    # Aer ignores the values bound to controlled rotations, so only those are rewritten.
    basis = ["rx", "ry", "rz", "cx", "rxx", "ryy", "rzz"]
    circuit = transpile(measured, basis_gates=basis, optimization_level=0)
    circuit.global_phase = 0
    if workload.state is not None:
        start = QuantumCircuit(circuit.num_qubits)
        start.initialize(workload.state)
        circuit.compose(start, front=True, inplace=True)
    sampler = SamplerV2(options={"backend_options": {"max_parallel_threads": 1, **options}})
    rng = np.random.default_rng(0)
    theta = workload.theta

    def run(draws):
        angles = rng.normal(theta, SIGMA, (draws, len(theta)))
        sampler.run([(circuit, angles)], shots=shots).result()

    return run
