"""Training through IBM's client: one job an iteration, and none paid for twice."""

import re
import tempfile

import numpy as np
import pytest

from qiskit_smoothcert.training import SNES, sweep
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.server import Server
from tests.training.problems import threshold

DATA = [[-0.6], [0.6]], [0, 1]
OPTIONS = {"optimizer": SNES(population=4), "iterations": 3}


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Server() as running:
        yield running


@pytest.fixture
def classifier(server):
    return threshold(sampler=backend_at(server.server_port), shots=16)


def test_the_plan_counts_the_jobs_of_iterations_and_checks(server, classifier):
    plan = classifier.plan_fit(DATA[0], validation=DATA, **OPTIONS)
    assert not server.jobs
    classifier.fit(*DATA, validation=DATA, **OPTIONS)
    assert [job.rows for job in server.jobs] == [8, 32] * 3
    assert (plan.jobs, plan.executions) == (6, 3 * 40 * 16)


def test_a_spent_budget_keeps_what_was_reached_and_counts_across_calls(
    server, classifier, tmp_path
):
    options = OPTIONS | {"checkpoint": tmp_path / "fit.json"}
    for _ in range(2):
        with pytest.warns(UserWarning, match="after 2 of 3 iterations"):
            classifier.fit(*DATA, budget=5, **options)
        assert (classifier.history.stopped_by, len(server.jobs)) == ("budget", 2)
    assert classifier.theta != 1
    assert len(classifier.fit(*DATA, budget=7, **options).history) == len(server.jobs) == 3


def test_a_job_in_flight_at_a_crash_is_not_sent_again(server, classifier, tmp_path, monkeypatch):
    options = OPTIONS | {"checkpoint": tmp_path / "fit.json"}

    def crash(record):
        monkeypatch.setattr("qiskit_smoothcert.training._evaluation.cast_votes", None)

    with pytest.raises(TypeError, match="not callable"):
        classifier.fit(*DATA, callback=crash, **options)
    assert len(server.jobs) == 2
    monkeypatch.undo()
    assert len(classifier.fit(*DATA, **options).history) == len(server.jobs) == 3


def test_a_failure_without_a_checkpoint_leaves_one(server, classifier):
    server.on("submit", lambda job: job.end("Failed", reason="calibrating"), skip=2, after=True)
    with pytest.raises(RuntimeError, match="calibrating") as caught:
        classifier.fit(*DATA, **OPTIONS)
    path = re.search("checkpoint='(.*)'", caught.value.__notes__[-1])[1]
    history = classifier.fit(*DATA, checkpoint=path, **OPTIONS).history
    assert np.isfinite(history.loss).sum() == len(server.paid) == 3


def test_a_sweep_pays_only_for_its_trials(server, classifier, tmp_path):
    options = {"trials": 1, "iterations": 2, "num_samples": 20, "storage": tmp_path / "sweep.db"}
    with pytest.raises(ValueError, match="1 labels for 2 inputs"):
        sweep(classifier, *DATA, (DATA[0], [0]), **options)
    for _ in range(2):
        sweep(classifier, *DATA, DATA, **options)
        assert len(server.jobs) == 2 + 1


@pytest.mark.parametrize("finished", [1, 2])
def test_a_sweep_resumes_inside_a_trial(server, classifier, tmp_path, finished):
    options = {"trials": 1, "iterations": 2, "num_samples": 20, "storage": tmp_path / "sweep.db"}
    server.on("submit", lambda job: job.end("Failed"), skip=finished, after=True)
    with pytest.raises(RuntimeError) as caught:
        sweep(classifier, *DATA, DATA, **options)
    assert "same storage" in caught.value.__notes__[-1]
    sweep(classifier, *DATA, DATA, **options)
    assert len(server.paid) == 2 + 1
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.db"]
