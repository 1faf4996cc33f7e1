"""The training defaults beside their neighbours, on validation data of four tasks.

Run ``python -m benchmarks.tuning``. Each cell is the mean over three training sets of the
accuracy, V^(1/D) and smallest semi-axis, from 1,000 draws at alpha 0.001. It uses no test data.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import minmax_scale

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from qiskit_smoothcert.training import SNES, Gradient

from ._sizes import ITERATIONS, size
from ._tasks import components, reuploading, split_digits

RUNS = size(3, smoke=1)
DRAWS = size(1000, smoke=20)
PHASE_QUBITS = size(8, smoke=4)
SETTINGS = {
    "snes": {},
    "snes, update='paper'": {"optimizer": SNES(update="paper")},
    "snes, robustness=0.2": {"robustness": 0.2},
    "snes, robustness=3": {"robustness": 3},
    "snes, eta_theta=0.5": {"optimizer": SNES(eta_theta=0.5)},
    "snes, regularizer='l2'": {"optimizer": SNES(regularizer="l2")},
    "snes, iterations=200": {"iterations": size(200, smoke=1)},
    "gradient": {"optimizer": "gradient"},
    "gradient, robustness=0": {"optimizer": "gradient", "robustness": 0},
    "gradient, robustness=3": {"optimizer": "gradient", "robustness": 3},
    "gradient, eta_theta=0.05": {"optimizer": Gradient(eta_theta=0.05)},
}


def phases(run):
    training = cluster_phase_dataset(PHASE_QUBITS, 50, seed=100 + run)
    validation = cluster_phase_dataset(PHASE_QUBITS, 200, seed=500)
    return SmoothedClassifier(qcnn(PHASE_QUBITS), seed=run), training, validation


def iris(run):
    X, y = datasets.load_iris(return_X_y=True)
    return split(
        zz_feature_map(4, reps=1), real_amplitudes(4, reps=3), minmax_scale(X), y, 100, run
    )


def digits(run):
    X, y = datasets.load_digits(n_class=4, return_X_y=True)
    encoding = QuantumCircuit(6)
    for qubit, feature in enumerate(ParameterVector("x", 6)):
        encoding.ry(feature, qubit)
    angles = minmax_scale(PCA(6, svd_solver="full").fit_transform(X), (0, np.pi))
    return split(encoding, efficient_su2(6, reps=4), angles, y, 300, run)


def ten_digits(run):
    X, _, y, _ = split_digits()
    training, validation = np.split(np.random.default_rng(100 + run).permutation(len(y)), [1200])
    raw = components(X[training], X[validation], whiten=False)
    circuit, readout = reuploading()
    classifier = SmoothedClassifier(circuit, seed=100 + run, **readout)
    return classifier, (raw[0], y[training]), (raw[1], y[validation])


def split(encoding, ansatz, X, y, num_training, run):
    classes = len(set(y))
    classifier = SmoothedClassifier(
        encoding.compose(ansatz),
        input_params=encoding.parameters,
        interpret=lambda outcome: outcome % classes,
        seed=run,
    )
    training, validation, _ = np.split(
        np.random.default_rng(run).permutation(len(y)), [num_training, num_training + 200]
    )
    return classifier, (X[training], y[training]), (X[validation], y[validation])


def measure(classifier, training, validation, options):
    options = {"iterations": ITERATIONS} | options
    model = classifier.with_options().fit(*training, progress=False, **options)
    found = model.certify(validation[0], num_samples=DRAWS, progress=False).metrics(validation[1])
    return found.accuracy, found.volume_root, found.smallest_semi_axis


def main():
    tasks = {
        task.__name__: [task(run) for run in range(RUNS)]
        for task in (phases, iris, digits, ten_digits)
    }
    print(" " * 26 + "".join(f"{name:>24}" for name in tasks))
    for name, options in SETTINGS.items():
        cells = (
            np.mean([measure(*run, options) for run in runs], axis=0) for runs in tasks.values()
        )
        print(
            f"{name:26}" + "".join("{:10.1%}{:7.3f}{:7.3f}".format(*cell) for cell in cells),
            flush=True,
        )


if __name__ == "__main__":
    main()
