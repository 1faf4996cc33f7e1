"""The CPU time of a call of `SmoothedSampler`, built in and around Aer, at one shot a draw.

Run it as ``OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python -m benchmarks.sampler``.
"""

from functools import partial

import numpy as np
from qiskit import transpile
from qiskit.circuit.library import real_amplitudes
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import NoisySimulator, SmoothedSampler

from ._sizes import size
from .values import seconds

REPEATS = size(5, smoke=1)
CASES = size(
    [
        (2, 1024, False),
        (4, 1024, False),
        (4, 16_384, False),
        (8, 1024, False),
        (12, 1024, False),
        (4, 1024, True),
    ],
    smoke=[(2, 8, False)],
)


def sample(sampler, pub):
    sampler.run([pub]).result()


def main():
    print("| Qubits | Shots | Noise | Around Aer, ms | Built in, ms | Ratio |")
    print("|--:|--:|---|--:|--:|--:|")
    for width, shots, noisy in CASES:
        circuit, inner = real_amplitudes(width, reps=2), (SamplerV2(), None)
        circuit.measure_all()
        if noisy:
            backend = FakeManilaV2()
            circuit = transpile(circuit, backend, seed_transpiler=0)
            inner = backend, NoisySimulator(backend)
        pub = circuit, np.random.default_rng(0).uniform(-3, 3, circuit.num_parameters), shots
        calls = [partial(sample, SmoothedSampler(each, 0.1, seed=0), pub) for each in inner]
        times = [[seconds(call) for call in calls] for _ in range(1 + REPEATS)]
        aer, built_in = 1000 * np.median(times[1:], axis=0)
        noise = "FakeManilaV2" if noisy else "None"
        figures = f"{aer:,.0f} | {built_in:.1f} | {aer / built_in:,.0f}"
        print(f"| {width} | {shots:,} | {noise} | {figures} |")


if __name__ == "__main__":
    main()
