"""Wide, shallow circuits on one thread: the whole ``certify`` call beside peers, and two models.

Run ``python -m benchmarks.wide`` for all tables, or name some of ``peers``, ``widths``, ``memory``,
``tree`` and ``chain``.
"""

import os
import sys

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import time
import tracemalloc
import warnings
from functools import cache, partial
from itertools import product

import cotengra
import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.wide import brickwork, mean_z, tree

from ._sizes import ITERATIONS, size
from ._workloads import SIGMA, figure, least_times, print_table
from .noisy import alone

SHOTS = 64
DIGITS = (4, 9)
CHAIN_QUBITS = size(32, smoke=4)
TREE_QUBITS = size(64, smoke=4)
PATH_TRIALS = size(32, smoke=1)
PEER_BATCHES = size(
    (1024, 4096, 16384), smoke=(8,)
)  # The draws of one contraction; the best counts.
TOLERANCE = 0.01  # Of the chain.


def classifier(circuit, **options):
    theta = np.random.default_rng(0).uniform(-1, 1, circuit.num_parameters)
    return SmoothedClassifier(circuit, theta=theta, sigma=SIGMA, seed=0, **options)


def certifying(clf, draws, X=None):
    call = partial(clf.certify, X, num_samples=draws, progress=False)
    call()
    return call


def z_network(circuit, qubit):
    """The tensor network of Z on one qubit, in its light cone, with an index for the draws.

    Its gates are real, and ``cz`` and the control of ``cx`` are diagonal, so they share an index.

    Returns:
        Each tensor's indices, and its constant array or else its weight and number of indices.
    """
    column_of = {weight: column for column, weight in enumerate(circuit.parameters)}
    gates, seen, turned = [], {qubit}, set()
    for gate in reversed(circuit.data):
        on = [circuit.find_bit(bit).index for bit in gate.qubits]
        flipped = {"ry": on, "cx": on[1:]}.get(gate.name, [])
        if seen.intersection(flipped) or turned.intersection(on):
            gates.insert(0, (gate, on))
            seen.update(on)
            turned.update(flipped)
    last = {q: sum(on[-1] == q and gate.name != "cz" for gate, on in gates) for q in seen}
    indices, tensors = [[(qubit, "end")]], [np.array([1, -1], np.float32)]
    for side in ("ket", "bra"):
        count = dict.fromkeys(seen, 0)

        def wire(q, side=side, count=count):
            return (q, "end") if count[q] == last[q] else (q, side, count[q])

        for gate, on in gates:
            before = [wire(q) for q in on]
            if gate.name == "cz":
                indices.append(before)
                tensors.append(np.array([[1, 1], [1, -1]], np.float32))
                continue
            count[on[-1]] += 1
            if gate.name == "cx":
                indices.append([*before, wire(on[1])])
                tensors.append(np.array([np.eye(2), np.eye(2)[::-1]], np.float32))
            else:
                is_first = count[on[0]] == 1
                indices.append([wire(on[0]), *([] if is_first else before), "draw"])
                tensors.append((column_of[gate.params[0]], is_first))
    return indices, tensors


@cache
def good_path(inputs):
    """The search leaves out the draws' index, which would make all tensors neighbours."""
    single = [tuple(index for index in own if index != "d") for own in inputs]
    sizes = {index: 2 for own in single for index in own}
    search = cotengra.RandomGreedyOptimizer(max_repeats=PATH_TRIALS, seed=0, parallel=False)
    found = search.search(single, (), sizes)
    return found.subtree_reconfigure(subtree_size=6, minimize="combo").get_path()


def by_cotengra(clf, circuit, qubits, draws):
    """The mean Z of some qubits for so many draws, in single precision. No vote is cast."""
    terms, paths = [], {}
    for qubit in qubits:
        indices, tensors = z_network(circuit, qubit)
        names = {"draw": "d"}
        inputs = tuple(
            tuple(names.setdefault(index, cotengra.get_symbol(52 + len(names))) for index in own)
            for own in indices
        )
        if inputs not in paths:  # Light cones of the same shape share a path.
            sizes = dict.fromkeys(names.values(), 2) | {"d": draws}
            order = cotengra.ContractionTree.from_path(
                inputs, ("d",), sizes, path=good_path(inputs)
            )
            paths[inputs] = order.get_contractor()
        terms.append((paths[inputs], tensors))
    rng = np.random.default_rng(0)

    def run(sigma=SIGMA):
        noise = rng.standard_normal((len(clf.theta), draws), np.float32)
        halves = (clf.theta[:, None].astype(np.float32) + np.float32(sigma) * noise) / 2
        cosines, sines = np.cos(halves), np.sin(halves)
        gates = np.stack([cosines, -sines, sines, cosines], axis=1).reshape(-1, 2, 2, draws)

        def array(tensor):
            if not isinstance(tensor, tuple):
                return tensor
            return gates[tensor[0], :, 0] if tensor[1] else gates[tensor[0]]

        return sum(contract(*map(array, tensors)) for contract, tensors in terms) / len(terms)

    return run


def beside_cotengra(name, circuit, qubits, draws):
    clf = classifier(circuit, observables=mean_z(qubits, circuit.num_qubits))
    if len(qubits) == 1:
        measured = QuantumCircuit(circuit.num_qubits, 1).compose(circuit)
        measured.measure(qubits[0], 0)
        ours = certifying(classifier(measured), draws)
    else:
        ours = certifying(clf, draws)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="cotengra")  # Of its optional dependencies.
        ways = [by_cotengra(clf, circuit, qubits, batch) for batch in PEER_BATCHES]
    np.testing.assert_allclose(ways[0](sigma=0)[0], clf.probabilities(None)[0, 1], atol=1e-4)
    *theirs, seconds = least_times(*ways, ours)
    return row(name, "cotengra", min(np.divide(theirs, PEER_BATCHES)), seconds / draws)


def beside_aer(simulator, width, draws):
    """Aer returns only counts, and its time leaves out what a job takes to start."""
    sums = [mean_z(range(half, width, 2), width) for half in range(2)]
    clf = classifier(brickwork(width, 2), observables=sums, sampler=simulator, shots=SHOTS)
    compiled = clf._runner.engine.compiled
    bindable = compiled.circuits(None).bindables[0]
    circuit, noise = alone(bindable.circuit, compiled.adapter.device.target, compiled.layout)
    columns = [compiled.column_of[parameter.name] for parameter in bindable.parameters]

    def run(late, rows):
        aer = AerSimulator(method="matrix_product_state", noise_model=noise, max_parallel_threads=1)
        angles = np.random.default_rng(0).normal(clf.theta, SIGMA, (rows, len(clf.theta)))
        binds = dict(zip(circuit.parameters, bindable.values(angles[:, columns]).T, strict=True))
        options = {"parameter_binds": [binds], "runtime_parameter_bind_enable": late}
        assert len(aer.run(circuit, shots=SHOTS, **options).result().results) == rows

    many = size(5, smoke=1)
    jobs = [partial(run, *each) for each in product((True, False), (1, 1 + many))]
    *aer, ours = least_times(*jobs, certifying(clf, draws))
    name = f"{width}-qubit chain, sums of Z, {SHOTS} shots, Fez's noise"
    return row(name, "Aer", min(np.subtract(aer[1::2], aer[::2])) / many, ours / draws)


def row(name, peer, theirs, ours):
    return name, peer, figure(1e6 * theirs), figure(1e6 * ours), f"{figure(theirs / ours)}x"


def peers():
    def rows():
        width, draws = TREE_QUBITS, size(100_000, smoke=100)
        yield beside_cotengra(f"{width}-qubit tree, one bit", tree(width), [0], draws)
        width, draws = size(100, smoke=4), size(30_000, smoke=100)
        name = f"{width}-qubit brickwork of depth 3, mean Z"
        yield beside_cotengra(name, brickwork(width, 3), range(width), draws)
        yield beside_aer(NoisySimulator(FakeFez()), size(30, smoke=4), size(3000, smoke=20))

    print_table(["Circuit", "Peer", "Peer, µs a draw", "`certify`, µs a draw", "Lead"], rows())


def widths():
    """The weights are 0, so that no draw is near a tie and is done again in double precision."""

    def certifying_z(ansatz, qubits, draws, shots=None):
        circuit, x = encoded(ansatz)
        options = {"observables": mean_z(qubits, len(x)), "sigma": SIGMA / 2, "shots": shots}
        theta = np.zeros(ansatz.num_parameters)
        clf = SmoothedClassifier(circuit, input_params=x, theta=theta, seed=0, **options)
        return certifying(clf, draws, np.zeros((1, len(x))))

    def rows():
        for width in size((16, 32, 64, 128, 160), smoke=(4,)):
            draws = size(2_000_000 // width, smoke=100)
            cases = [
                (tree(width), [0], draws),
                (brickwork(width, 3), range(width), draws),
                (brickwork(width, 3), range(width), 20 + draws // SHOTS, SHOTS),
            ]
            seconds = least_times(*(certifying_z(*case) for case in cases))
            yield str(width), *map(figure, 1e6 * seconds / [case[2] for case in cases])

    print("Microseconds a draw")
    print_table(["Qubits", "Tree", "Brickwork, mean Z", f"The same, {SHOTS} shots"], rows())


def memory():
    def peak(clf, draws):
        tracemalloc.start()
        clf.certify(None, num_samples=draws, progress=False)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{most / 2**20:.1f} MiB"

    width = size(100, smoke=4)
    exact = classifier(brickwork(width, 2), observables=mean_z(range(width), width))
    sampled = exact.with_options(shots=4)
    peak(exact, 100)
    counts = size((20_000, 200_000), smoke=(100,))
    rows = ((f"{draws:,}", peak(exact, draws), peak(sampled, draws)) for draws in counts)
    print_table(["Draws", "Peak memory, exact", "With shots"], rows)


def two_digits(features):
    """Training and test data, with neighbouring pixels averaged into so many angles."""
    X, y = load_digits(return_X_y=True)
    X, y = X[np.isin(y, DIGITS)], y[np.isin(y, DIGITS)]
    angles = X.reshape(len(X), features, -1).mean(axis=2) / 16 * np.pi / 2
    return train_test_split(angles, y, test_size=0.3, stratify=y, random_state=0)


def encoded(ansatz):
    x, circuit = ParameterVector("x", ansatz.num_qubits), QuantumCircuit(ansatz.num_qubits)
    for qubit, feature in enumerate(x):
        circuit.ry(feature, qubit)
    return circuit.compose(ansatz), x


def digits_by_tree():
    X, X_test, y, y_test = two_digits(TREE_QUBITS)
    gates, x = encoded(tree(TREE_QUBITS))
    circuit = QuantumCircuit(TREE_QUBITS, 1).compose(gates)
    circuit.measure(0, 0)

    def rows():
        for seed in range(size(3, smoke=1)):
            clf, start = SmoothedClassifier(circuit, input_params=x, seed=seed), time.process_time()
            clf.fit(X, y, iterations=ITERATIONS, progress=False)
            seconds = time.process_time() - start
            result = clf.certify(X_test, num_samples=size(10_000, smoke=100), progress=False)
            right = result.data.label == y_test
            tolerance = np.median(np.where(right, result.largest_error(), 0))
            yield str(seed), f"{right.mean():.1%}", f"{tolerance:.3f}", figure(seconds)

    print(f"A tree on the {TREE_QUBITS} pixels of the digits {DIGITS}, by the default sNES")
    print_table(["Seed", "Test accuracy", "Median tolerance", "CPU seconds of `fit`"], rows())


def digits_by_chain():
    X, X_test, y, y_test = two_digits(CHAIN_QUBITS)
    circuit, x = encoded(brickwork(CHAIN_QUBITS, 2))
    options = {"observables": mean_z(range(CHAIN_QUBITS), CHAIN_QUBITS), "shots": SHOTS, "seed": 0}
    start = time.process_time()
    clf = SmoothedClassifier(circuit, input_params=x, sampler=NoisySimulator(FakeFez()), **options)
    clf.fit(X, y, iterations=ITERATIONS, progress=False)
    seconds = time.process_time() - start
    result = clf.certify(X_test, num_samples=size(1000, smoke=20), progress=False)
    right = result.data.label == y_test
    tolerance = np.median(np.where(right, result.largest_error(), 0))
    goal = size(TOLERANCE, smoke=1e-4)
    covered = clf.certify(X_test, tolerance=goal, num_samples=500, progress=False)
    cells = [
        f"{right.mean():.1%}",
        f"{tolerance:.3f}",
        f"{covered.certified_accuracy(y_test, tolerance=goal):.1%}",
        figure(covered.metadata["qpu_seconds"]),
        figure(seconds),
    ]
    print(f"A chain of {CHAIN_QUBITS} qubits on Fez, {SHOTS} shots, {len(X_test)} test inputs")
    header = [
        "Test accuracy",
        "Median tolerance",
        f"Right and covered at {goal}",
        "Its QPU seconds",
    ]
    print_table([*header, "CPU seconds of `fit`"], [cells])


TABLES = {
    "peers": peers,
    "widths": widths,
    "memory": memory,
    "tree": digits_by_tree,
    "chain": digits_by_chain,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
