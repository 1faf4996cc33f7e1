"""How soon a running job answers, and how its estimated time compares with the real one.

Run it with ``OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python -m benchmarks.load [WORD]``, where
the word selects cases. A draw is timed in CPU time, and the waits by the clock.
"""

import sys
import time
import warnings
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler

from ._sizes import size

TIMING_SECONDS = size(1.5, smoke=0.01)  # How long the draws are timed.
WATCH_SECONDS = size(2, smoke=0.05)  # How long a job runs before it is cancelled.


def classifier(qubits, *, reps=2, midway=False, entanglement="reverse_linear", **options):
    qubits = size(qubits, smoke=3)
    circuit = QuantumCircuit(qubits, qubits)
    circuit.compose(efficient_su2(qubits, reps=reps, entanglement=entanglement), inplace=True)
    if midway:
        circuit.measure(0, 0)
        circuit.h(0)
        circuit.cx(0, 1)
    circuit.measure(range(qubits), range(qubits))
    theta = np.random.default_rng(0).uniform(-3, 3, circuit.num_parameters)
    readout = {"interpret": lambda outcome: outcome.bit_count() % 2, "num_classes": 2}
    return SmoothedClassifier(circuit, theta=theta, seed=0, **readout, **options)


def noisy_aer():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), "cx")
    return AerSimulator(noise_model=noise)


CASES = {
    "Built-in simulator, 20 qubits": lambda: classifier(20, reps=6, entanglement="circular"),
    "Aer, 8 qubits, measured midway": lambda: classifier(8, midway=True),
    "Aer, 12 qubits, measured midway": lambda: classifier(12, midway=True),
    "The same without branching": lambda: classifier(
        12, midway=True, sampler=AerSimulator(method="statevector")
    ),
    "Aer, 21 qubits": lambda: classifier(21, reps=4),
    "Aer, a chain of 100 qubits": lambda: classifier(100),
    "Aer with noise, 8 qubits": lambda: classifier(8, sampler=noisy_aer()),
    "FakeFez, 5 qubits, 32 shots": lambda: classifier(5, sampler=FakeFez(), shots=32),
    "FakeFez, 5 qubits, 33 shots": lambda: classifier(5, sampler=FakeFez(), shots=33),
    "from_backend(FakeFez), 5 qubits": lambda: classifier(
        5, sampler=AerSimulator.from_backend(FakeFez())
    ),
    "Runtime's local mode, 5 qubits": lambda: classifier(5, sampler=Sampler(FakeManilaV2())),
    "StatevectorSampler, 12 qubits": lambda: classifier(12, sampler=StatevectorSampler()),
    "SmoothedSampler on Aer, 4 qubits": lambda: classifier(
        4, sampler=SmoothedSampler(AerSimulator(), 0.1)
    ),
}


def measure(clf):
    estimate = clf._runner.pace(None).seconds
    clf.predict(None, num_samples=1)
    draws = max(3, round(TIMING_SECONDS / estimate))
    start = time.process_time()
    clf.certify(None, num_samples=draws, alpha=0.4)
    each = (time.process_time() - start) / draws
    start = time.perf_counter()
    job = clf.run([(None,)])
    returned = time.perf_counter() - start
    waits = []
    while time.perf_counter() - start < WATCH_SECONDS:
        before = time.perf_counter()
        time.sleep(0.01)
        waits.append(time.perf_counter() - before)
    start = time.perf_counter()
    job.cancel()
    with suppress(CancelledError):
        job.result()  # Waits until the work has stopped.
    return 1e3 * each, 1e3 * estimate, returned, max(waits, default=0), time.perf_counter() - start


def main():
    warnings.simplefilter("ignore")
    print("| Case | A draw, ms | Estimate, ms | `run` returns, s | Longest wait, s | `cancel`, s |")
    print("|---|---|---|---|---|---|")
    for name, build in CASES.items():
        if "".join(sys.argv[1:]) in name:
            row = "| {} | {:,.1f} | {:,.1f} | {:.2f} | {:.2f} | {:.2f} |"
            print(row.format(name, *measure(build())), flush=True)


if __name__ == "__main__":
    main()
