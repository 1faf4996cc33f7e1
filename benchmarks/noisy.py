"""CPU time a draw under FakeFez's noise: the whole ``certify`` call, beside Aer at its best.

Run ``python -m benchmarks.noisy``; with ``--train`` it times training.
"""

import os
import sys

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update({} if "--train" in sys.argv else {"NUMBA_NUM_THREADS": "1"})

import time
import tracemalloc
from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeFez

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.devices import breast_cancer, encoded_ansatz

from ._sizes import ITERATIONS, size
from ._workloads import SIGMA, Workload, figure, least_times, print_table

SHOTS = 1024
# Qubits, reps, and the draws for one timing of Aer and of certify.
FULL_ROWS = [
    (4, 3, 300, 500_000),
    (6, 4, 80, 100_000),
    (8, 3, 20, 200_000),
    (8, 8, 8, 1_000),
]
ROWS = size(FULL_ROWS, smoke=[(3, 1, 20, 200)])


class TargetOnly(BackendV2):
    """A target in the form that Aer builds a noise model from."""

    max_circuits = None

    def __init__(self, target):
        super().__init__(name="part")
        self._target = target

    @property
    def target(self):
        return self._target

    @classmethod
    def _default_options(cls):
        return Options()

    def run(self, run_input, **options):
        raise TypeError("a target runs nothing")


def alone(wide, whole, used):
    """A device's circuit on only the `used` qubits, in that order, and Aer's model of its gates."""
    steps = [step for step in wide.data if step.name != "barrier"]
    places = [tuple(wide.find_bit(qubit).index for qubit in step.qubits) for step in steps]
    circuit = QuantumCircuit(len(used), wide.num_clbits)
    calibrated = defaultdict(dict)
    for step, place in zip(steps, places, strict=True):
        qubits = tuple(map(used.index, place))
        circuit.append(step.operation, qubits, [wide.find_bit(bit).index for bit in step.clbits])
        calibrated[step.name][qubits] = whole[step.name][place]
    target = Target(dt=whole.dt, qubit_properties=[whole.qubit_properties[q] for q in used])
    for name, properties in calibrated.items():
        target.add_instruction(whole.operation_from_name(name), properties)
    return circuit, NoiseModel.from_backend(TargetOnly(target))


def aer_ways(clf):
    """Aer's density matrix under each of its options.

    It returns only counts, no vote is cast, and the angles are bound inside Aer.
    """
    compiled = clf._runner.engine.compiled
    bindable = compiled.circuits(None).bindables[0]
    circuit, noise = alone(
        bindable.circuit, compiled.adapter.device.target, sorted(compiled.layout)
    )
    columns = [compiled.column_of[parameter.name] for parameter in bindable.parameters]

    def run(simulator: AerSimulator, circuit: QuantumCircuit, draws: int):
        rows = np.random.default_rng(0).normal(clf.theta, SIGMA, (draws, len(clf.theta)))
        binds = dict(zip(circuit.parameters, bindable.values(rows[:, columns]).T, strict=True))
        result = simulator.run(circuit, shots=SHOTS, parameter_binds=[binds]).result()
        assert result.success
        assert len(result.results) == draws

    fusions = [{"fusion_enable": False}, {"fusion_threshold": 1, "fusion_max_qubit": 2}, {}]
    for precision, late, fusion in product(("single", "double"), (True, False), fusions):
        simulator = AerSimulator(
            method="density_matrix",
            noise_model=noise,
            precision=precision,
            runtime_parameter_bind_enable=late,
            max_parallel_threads=1,
            **fusion,
        )
        yield partial(run, simulator, circuit)


def speed(simulator, qubits, reps, aer_draws, draws):
    circuit = real_amplitudes(qubits, reps=reps)
    clf = Workload("", circuit, draws).classifier().with_options(sampler=simulator, shots=SHOTS)
    certify = partial(clf.certify, None, num_samples=draws, progress=False)
    certify()
    ways = list(aer_ways(clf))

    def timings(ways, many, rounds):
        """Aer's times leave out what a job takes to start, which a longer job would spread out."""
        jobs = [partial(way, rows) for way in ways for rows in (1, 1 + many)]
        *aer, ours = least_times(*jobs, certify, rounds=rounds)
        return (np.array(aer[1::2]) - aer[::2]) / many, ours / draws

    # One short timing cannot tell close settings apart, so the four fastest all go on.
    finalists = np.argsort(timings(ways, aer_draws // 4, 1)[0])[:4]
    each, ours = timings([ways[index] for index in finalists], aer_draws, 3)
    theirs = each.min()
    live = clf._runner.engine.kernel.plan(has_states=False).exact.width
    name = f"`real_amplitudes({qubits}, reps={reps})`"
    return name, str(live), figure(1e6 * theirs), figure(1e6 * ours), f"{figure(theirs / ours)}x"


def memory(simulator):
    clf = Workload("", real_amplitudes(4, reps=3), 0).classifier().with_options(sampler=simulator)
    for draws in size((1_000_000, 10_000_000), smoke=(100, 1000)):
        tracemalloc.start()
        clf.certify(None, num_samples=draws, progress=False)
        yield f"{draws:,}", f"{tracemalloc.get_traced_memory()[1] / 2**20:.1f} MiB"
        tracemalloc.stop()


def training(noise_on):
    X, X_test, y, y_test = breast_cancer()
    circuit, options = encoded_ansatz()
    wall = time.perf_counter()
    cpu = time.process_time()
    sampler = NoisySimulator(FakeFez())
    sigma = 0.05
    clf = SmoothedClassifier(
        circuit, noise_on=noise_on, sigma=sigma, sampler=sampler, seed=0, **options
    )
    clf.fit(X, y, iterations=ITERATIONS, progress=False)
    wall = time.perf_counter() - wall
    cpu = time.process_time() - cpu
    accuracy = np.mean(clf.predict(X_test, return_abstained=True)[0] == y_test)
    return f'`"{noise_on}"`', figure(wall), figure(cpu), f"{accuracy:.0%}"


def main():
    if "--train" in sys.argv:
        header = ["`noise_on`", "Seconds", "CPU seconds", "Test accuracy"]
        print_table(header, map(training, ("parameters", "calibration")))
        return
    simulator = NoisySimulator(FakeFez())
    header = ["Circuit", "Live qubits", "Aer, best", "`certify`", "Lead"]
    print_table(header, (speed(simulator, *row) for row in ROWS))
    print_table(["Draws", "Peak memory"], memory(simulator))


if __name__ == "__main__":
    main()
