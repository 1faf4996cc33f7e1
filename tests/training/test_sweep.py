import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from qiskit_smoothcert.training import SNES, Sweep, Trial, sweep
from tests.training.problems import X, Y, graded

QUICK = {"iterations": 4, "num_samples": 50}


def summary(found):
    return [(t.settings, t.theta.tolist(), t.sigma.tolist(), t.metrics) for t in found.trials]


def test_a_trial_can_be_reproduced_from_what_it_records():
    classifier, names = graded(sigma=[0.1, 0, 0.1]), np.array(["elm", "oak"])
    validation = X + 0.1, names[Y]
    trial = sweep(classifier, X, names[Y], validation, trials=2, seed=0, **QUICK).trials[1]
    settings = dict(trial.settings)
    again = graded(sigma=settings.pop("first_sigma") * np.array([1, 0, 1]), seed=trial.seed)
    again.fit(X, names[Y], optimizer=SNES(**settings), iterations=4)
    metrics = again.certify(validation[0], num_samples=50).metrics(validation[1])
    assert (trial.theta.tolist(), trial.sigma.tolist()) == (
        again.theta.tolist(),
        again.sigma.tolist(),
    )
    assert trial.metrics == {name: getattr(metrics, name) for name in trial.metrics}
    assert (classifier.theta.tolist(), classifier.history) == ([0.2, 0.3, 0.4], None)


def test_an_interrupted_sweep_runs_only_the_missing_trials(tmp_path):
    calls = []

    def callback(record):
        calls.append(record)
        if len(calls) == 10:
            raise KeyboardInterrupt

    options = QUICK | {"storage": tmp_path / "sweep.db", "callback": callback}
    with pytest.raises(KeyboardInterrupt):
        sweep(graded(), X, Y, (X, Y), trials=3, seed=5, **options)
    resumed = sweep(graded(), X.tolist(), list(Y), (X, Y), trials=4, **options)
    assert len(calls) == 10 + 2 * 4
    assert summary(resumed) == summary(sweep(graded(), X, Y, (X, Y), trials=4, seed=5, **QUICK))
    assert len({trial.settings["eta_r"] for trial in resumed.trials}) == 4


def test_a_storage_refuses_other_states_unless_the_study_is_renamed(tmp_path):
    classifier = SmoothedClassifier(qcnn(3))
    first, second = (cluster_phase_dataset(3, 4, seed=seed)[0] for seed in (0, 1))
    options = QUICK | {"trials": 1, "storage": str(tmp_path / "sweep.db")}
    sweep(classifier, first, Y, (first, Y), **options)
    with pytest.raises(ValueError, match=r"differs in (training|validation) data"):
        sweep(classifier, second, Y, (first, Y), **options)
    assert len(sweep(classifier, second, Y, (first, Y), study_name="b", **options).trials) == 1


def test_a_storage_refuses_trials_from_another_engine(tmp_path):
    def run(sampler):
        options = {"trials": 1, "iterations": 1, "num_samples": 20, "storage": tmp_path / "s.db"}
        return summary(sweep(graded(sampler=sampler, shots=4), X, Y, (X, Y), **options))

    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.7, 0.3], [0.3, 0.7]]))
    assert run(AerSimulator()) == run(AerSimulator())
    for other in (None, StatevectorSampler(), AerSimulator(noise_model=noise)):
        with pytest.raises(ValueError, match="differs in engine"):
            run(other)


def test_a_storage_refuses_another_order_of_the_classifiers_classes(tmp_path):
    classifier, names = graded(), np.array(["elm", "oak"])[Y]
    options = QUICK | {"trials": 1, "storage": tmp_path / "sweep.db"}
    sweep(classifier, X, names, (X, names), **options)
    classifier.classes = ["oak", "elm"]
    with pytest.raises(ValueError, match="differs in classes"):
        sweep(classifier, X, names, (X, names), **options)


def test_the_order_of_frozen_names_does_not_matter(tmp_path):
    # A set of names has another order in each process.
    options = QUICK | {"trials": 1, "storage": tmp_path / "sweep.db"}
    first, second = (
        summary(sweep(graded(), X, Y, (X, Y), frozen=names, **options))
        for names in (["a", "b"], ["b", "a"])
    )
    assert first == second


def test_the_path_of_a_storage_is_not_read_as_a_url(tmp_path):
    sweep(graded(), X, Y, (X, Y), trials=1, storage=tmp_path / "a%20b.db", **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["a%20b.db"]


def test_the_frontier_holds_the_trials_that_no_other_beats():
    points = [(0.9, 0.1), (0.9, 0.2), (0.8, 0.2), (1.0, 0.05), (0.7, 0.3), (0.6, 0.25)]
    rest = {"settings": {}, "seed": 0, "theta": None, "sigma": None}
    found = Sweep(
        tuple(
            Trial(number=number, metrics={"accuracy": accuracy, "volume_root": volume}, **rest)
            for number, (accuracy, volume) in enumerate(points)
        )
    )
    assert [trial.number for trial in found.frontier()] == [3, 1, 4]
    with pytest.raises(ValueError, match="metric"):
        found.frontier("volume")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"validation": None}, "pair"),
        ({"optimizer": "gradient"}, "searches sNES"),
        ({"checkpoint": "fit.json"}, "storage="),
        ({"validation": (X, [0, 1])}, "2 labels for 4 inputs"),
        ({"validation": (X.T, Y), "iterations": 10**9}, "shape"),
        ({"num_samples": 0}, "num_samples"),
        ({"study_name": None}, "study_name"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(graded(), X, Y, **{"validation": (X, Y), "trials": 1} | QUICK | options)
