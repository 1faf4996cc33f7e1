"""What the simulator's benchmarks share: their circuits, their clock and their tables."""

import time
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit.quantum_info import Statevector, random_statevector

from qiskit_smoothcert import SmoothedClassifier, library

from ._sizes import PHASE_QUBITS, size

SIGMA = 0.1
ROUNDS = size(3, smoke=1)  # The timings of which the best counts.
SMOKE_QUBITS = 4
SMOKE_DRAWS = 200


def parity(outcome):
    return outcome.bit_count() % 2


class Workload(NamedTuple):
    name: str
    circuit: QuantumCircuit
    draws: int
    """Enough for a call of some tenths of a second."""
    state: Statevector | None = None

    @property
    def theta(self):
        return np.random.default_rng(0).uniform(-np.pi, np.pi, self.circuit.num_parameters)

    @property
    def X(self):
        return None if self.state is None else [self.state]

    @property
    def interpret(self):
        return None if self.circuit.num_clbits else parity

    def classifier(self):
        return SmoothedClassifier(
            self.circuit, interpret=self.interpret, theta=self.theta, sigma=SIGMA, seed=0
        )


def small():
    draws = size(1_000_000, smoke=SMOKE_DRAWS)
    return Workload("`real_amplitudes(4, reps=3)`", real_amplitudes(4, reps=3), draws)


def su2(qubits, reps, draws, **options):
    qubits = size(qubits, smoke=SMOKE_QUBITS)
    draws = size(draws, smoke=SMOKE_DRAWS)
    arguments = "".join(f', {key}="{value}"' for key, value in options.items())
    name = f"`efficient_su2({qubits}, reps={reps}{arguments})`"
    return Workload(name, efficient_su2(qubits, reps=reps, **options), draws)


def su2_on_a_state(qubits, reps, draws):
    plain = su2(qubits, reps, draws)
    state = random_statevector(2**plain.circuit.num_qubits, 0)
    return plain._replace(name=f"{plain.name}, random input state", state=state)


def qcnn():
    states, _ = library.cluster_phase_dataset(PHASE_QUBITS, 1, seed=0)
    draws = size(10_000, smoke=SMOKE_DRAWS)
    return Workload(f"{PHASE_QUBITS}-qubit QCNN", library.qcnn(PHASE_QUBITS), draws, states[0])


def least_times(*calls, rounds=ROUNDS, clock=time.process_time):
    """Each call's best time. They take turns, so that a busy spell slows them all alike."""
    times = np.empty((rounds, len(calls)))
    for turn, index in np.ndindex(times.shape):
        start = clock()
        calls[index]()
        times[turn, index] = clock() - start
    return times.min(axis=0)


def figure(number):
    """Three significant digits."""
    return f"{float(f'{number:.3g}'):,g}" if number < 1000 else f"{float(f'{number:.3g}'):,.0f}"


def print_table(header, rows):
    """Print Markdown, each row as soon as it is measured."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()
