"""CPU time of every public call, and its growth with the inputs, the gates and the sites.

Run ``python -m benchmarks.calls``, or add words to time only the calls whose names have one.
"""

import os

os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import contextlib
import io
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import (
    Certificates,
    NoisySimulator,
    SmoothCertWarning,
    SmoothedClassifier,
    SmoothedEstimator,
    SmoothedSampler,
)
from qiskit_smoothcert.__main__ import main as command_line
from qiskit_smoothcert.integrations import SmoothedGradient

from ._sizes import SMOKE, size
from ._workloads import figure, least_times, parity, print_table

QUBITS = 4
INPUTS = size(4, smoke=2)
ROTATIONS = size(160, smoke=8)
SITES = size(16, smoke=4)
SIGMA = 0.01
DRAWS = size(1000, smoke=100)
PEER_DRAWS = size(10, smoke=1)  # A peer's time on so many is scaled up to DRAWS.
ITERATIONS = size(5, smoke=1)
SHORT_SECONDS = 0.03  # A quicker call is timed again.

DEVICE = FakeManilaV2()

GROWTHS = {
    "Inputs": {"inputs": 10 * INPUTS},
    "Gates": {"rotations": 10 * ROTATIONS},
    "Sites": {"sites": 10 * SITES},
    "Gates and sites": {"rotations": 10 * ROTATIONS, "sites": 10 * SITES},
}


@dataclass
class Case:
    """A feature on each qubit, then layers of rotations, which take the weights in turn."""

    folder: Path
    inputs: int = INPUTS
    rotations: int = ROTATIONS
    sites: int = SITES

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.X = rng.uniform(0, np.pi, (self.inputs, QUBITS))
        self.y = np.arange(self.inputs) % 2
        self.theta = rng.uniform(-np.pi, np.pi, self.sites)
        self.values = np.hstack([np.tile(self.theta, (self.inputs, 1)), self.X])
        self.features, weights = ParameterVector("x", QUBITS), ParameterVector("w", self.sites)
        self.circuit = QuantumCircuit(QUBITS)
        for qubit, feature in enumerate(self.features):
            self.circuit.ry(feature, qubit)
        for index in range(self.rotations):
            layer, qubit = divmod(index, QUBITS)
            rotate = self.circuit.rx if layer % 2 else self.circuit.ry
            rotate(weights[index % self.sites], qubit)
            if qubit == QUBITS - 1:
                for control in range(layer % 2, QUBITS - 1, 2):
                    self.circuit.cx(control, control + 1)
        self.measured = self.circuit.measure_all(inplace=False)
        self.estimator = SmoothedEstimator(SIGMA, num_samples=DRAWS, seed=0)
        self.sampler = SmoothedSampler(None, SIGMA, seed=0)

    def construct(self):
        options = {"interpret": parity, "theta": self.theta, "sigma": SIGMA, "seed": 0}
        return SmoothedClassifier(self.measured, input_params=self.features, **options)

    def with_noise(self):
        return self.clf.with_options(sampler=NoisySimulator(DEVICE))

    def certify(self, classifier=None, **options):
        classifier = classifier or self.clf
        return classifier.certify(self.X, num_samples=DRAWS, progress=False, **options)

    def fit(self, optimizer):
        options = {"optimizer": optimizer, "iterations": ITERATIONS, "progress": False}
        self.trainee.fit(self.X, self.y, **options)

    def new_file(self, suffix):
        return Path(tempfile.mkdtemp(dir=self.folder)) / f"file{suffix}"

    def save(self, what):
        what.save(path := self.new_file(".json"))
        return str(path)

    clf = cached_property(construct)
    trainee = cached_property(construct)
    noisy = cached_property(with_noise)
    result = cached_property(certify)
    model_file = cached_property(lambda self: self.save(self.clf))
    result_file = cached_property(lambda self: self.save(self.result))
    device = cached_property(lambda self: self.clf.with_options(sampler=DEVICE))


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert command_line(arguments) == 0


def sample(case):
    case.sampler.run([(case.measured, case.values)], shots=DRAWS).result()


def differentiate(case):
    circuits, observables = [case.circuit] * case.inputs, ["Z" * QUBITS] * case.inputs
    SmoothedGradient(case.estimator).run(circuits, observables, case.values).result()


def estimate(case):
    case.estimator.run([(case.circuit, "Z" * QUBITS, case.values)]).result()


QUIET = {"progress": False}
CALLS = {
    "SmoothedClassifier": Case.construct,
    "SmoothedClassifier().certify": lambda c: c.certify(c.construct()),
    "with_options": lambda c: c.clf.with_options(sigma=2 * SIGMA),
    "probabilities": lambda c: c.clf.probabilities(c.X),
    "predict": lambda c: c.clf.predict(c.X, num_samples=DRAWS, **QUIET),
    "certify": Case.certify,
    "certify(journal)": lambda c: c.certify(journal=c.new_file(".journal")),
    "run": lambda c: c.clf.run([(c.X,)], num_samples=DRAWS, **QUIET).result(),
    "certify_bare": lambda c: c.clf.certify_bare(c.X, **QUIET),
    "find_error": lambda c: c.clf.find_error(c.X, **QUIET),
    "find_error(smoothed)": lambda c: c.clf.find_error(c.X, smoothed=True, **QUIET),
    "stress_test": lambda c: c.clf.stress_test(c.X, c.y, SIGMA, **QUIET),
    "advise": lambda c: c.clf.advise(c.X, executions=10**6),
    "fit(snes)": lambda c: c.fit("snes"),
    "fit(gradient)": lambda c: c.fit("gradient"),
    "with_options(NoisySimulator)": Case.with_noise,
    "certify, noisy": lambda c: c.certify(c.noisy),
    "certify_bare, noisy": lambda c: c.noisy.certify_bare(c.X, **QUIET),
    "plan": lambda c: c.device.plan(c.X, num_samples=DRAWS),
    "plan_fit": lambda c: c.device.plan_fit(c.X, c.y, iterations=ITERATIONS),
    "SmoothedClassifier.save": lambda c: c.save(c.clf),
    "SmoothedClassifier.load": lambda c: SmoothedClassifier.load(c.model_file),
    "SmoothedEstimator.run": estimate,
    "SmoothedSampler.run": sample,
    "SmoothedGradient.run": differentiate,
    "print(certificates)": lambda c: str(c.result),
    "covers_error": lambda c: c.result.covers_error(SIGMA / 10),
    "applies_to": lambda c: c.result.applies_to(c.clf),
    "largest_error": lambda c: c.result.largest_error(),
    "covers_over_rotation": lambda c: c.result.covers_over_rotation(0.001),
    "contains": lambda c: c.result.contains(np.full(c.sites, SIGMA / 10)),
    "gaussian_coverage": lambda c: c.result.gaussian_coverage(SIGMA / 10),
    "sensitive_sites": lambda c: c.result.sensitive_sites(),
    "metrics": lambda c: c.result.metrics(c.y),
    "certified_accuracy": lambda c: c.result.certified_accuracy(c.y),
    "population_accuracy": lambda c: c.result.population_accuracy(c.y),
    "to_table": lambda c: c.result.to_table(),
    "Certificates.save": lambda c: c.save(c.result),
    "Certificates.load": lambda c: Certificates.load(c.result_file),
    "save_report": lambda c: c.result.save_report(c.new_file(".html"), c.y),
    "verify FILE": lambda c: command("verify", c.result_file, "--model", c.model_file),
    "report FILE": lambda c: command("report", c.result_file),
}


def seconds(function):
    """The first call may load kernels or fill caches, and another may meet a garbage collection."""
    least = least_times(function, rounds=size(3, smoke=1))[0]
    return least if least > SHORT_SECONDS or SMOKE else min(least, *least_times(function))


def statevectors(case):
    bound = (case.circuit.assign_parameters(row) for row in case.values)
    return seconds(partial(Statevector, next(bound))) * case.inputs


def aer_sampler(case):
    pub = case.measured, np.repeat(case.values, PEER_DRAWS, axis=0)
    return seconds(lambda: SamplerV2().run([pub], shots=1).result()) * DRAWS / PEER_DRAWS


def aer_estimator(case):
    pub = case.circuit, "Z" * QUBITS, np.repeat(case.values, PEER_DRAWS, axis=0)
    return seconds(lambda: EstimatorV2().run([pub]).result()) * DRAWS / PEER_DRAWS


def qpy_dump(case):
    return seconds(lambda: qpy.dump(case.measured, io.BytesIO()))


def qpy_load(case):
    qpy.dump(case.measured, file := io.BytesIO())
    return seconds(lambda: qpy.load(io.BytesIO(file.getvalue())))


# Each gives the seconds that it needs for the same circuits, with their angles ready-made.
PEERS = {
    "probabilities": ("`Statevector`", statevectors),
    "predict": ("Aer", aer_sampler),
    "certify": ("Aer", aer_sampler),
    "SmoothedEstimator.run": ("Aer", aer_estimator),
    "SmoothedSampler.run": ("Aer", aer_sampler),
    "SmoothedClassifier.save": ("QPY", qpy_dump),
    "SmoothedClassifier.load": ("QPY", qpy_load),
}


def row(name, cases):
    times = [seconds(partial(CALLS[name], case)) for case in cases]
    peer = ""
    if name in PEERS:
        peer_name, peer_seconds = PEERS[name]
        peer = f"{peer_name}, {figure(1e3 * peer_seconds(cases[0]))}"
    small, *grown = np.maximum(times, 1e-6)  # A coarse clock may give 0.
    return [f"`{name}`", figure(1e3 * small), *(f"{each / small:.1f}" for each in grown), peer]


def main():
    warnings.simplefilter("ignore", SmoothCertWarning)
    words = sys.argv[1:] or [""]
    growths = size(GROWTHS, smoke={})
    with tempfile.TemporaryDirectory() as folder:
        cases = [Case(Path(folder), **sizes) for sizes in ({}, *growths.values())]
        chosen = [name for name in CALLS if any(word in name for word in words)]
        header = ["Call", "CPU ms", *growths, "Peer, CPU ms"]
        print_table(header, (row(name, cases) for name in chosen))


if __name__ == "__main__":
    main()
