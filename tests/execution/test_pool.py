import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from qiskit_smoothcert._execution.pool import in_order
from tests.classifiers import ROWS, assert_same, three_classes

OPTIONS = {"shots": 5, "draws_per_job": 100}
LABELS = [0, 1, 2, 0, 1, 2]


class Watched(Executor):
    """Passes tasks on, counting those that carry the model."""

    def __init__(self, pool, on_task=lambda count: None):
        self.pool, self.on_task, self.tasks, self.deliveries = pool, on_task, 0, 0

    def submit(self, function, key, work, *arguments):
        self.tasks += 1
        self.deliveries += work is not None
        self.on_task(self.tasks)
        return self.pool.submit(function, key, work, *arguments)


@pytest.fixture(scope="module")
def alone():
    return three_classes(**OPTIONS).certify(ROWS, num_samples=1000)


def test_results_come_in_submission_order_not_completion_order():
    second_is_done = threading.Event()

    def work(task):
        second_is_done.set() if task == 1 else second_is_done.wait(30)
        return task

    with ThreadPoolExecutor(2) as pool:
        results = in_order(lambda t: pool.submit(work, t), lambda _, f: f.result(), [0, 1], 2)
        assert list(results) == [0, 1]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_votes_do_not_depend_on_the_thread_count(monkeypatch, alone, threads):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    assert_same(three_classes(**OPTIONS).certify(ROWS, num_samples=1000), alone)


def test_a_worker_process_gets_the_model_once(alone):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as processes:
        pool = Watched(processes)
        assert_same(three_classes(pool=pool, **OPTIONS).certify(ROWS, num_samples=1000), alone)
        headed = three_classes(head=np.negative, **OPTIONS)
        spread = headed.with_options(pool=processes).certify(ROWS, num_samples=200)
    assert_same(spread, headed.certify(ROWS, num_samples=200))
    assert (spread.data.label != alone.data.label).all()
    assert pool.tasks >= 60
    assert pool.deliveries <= 2


def test_dask_gives_the_same_votes_and_training_even_when_a_worker_is_killed(alone):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        classifier = three_classes(pool=client.get_executor(), **OPTIONS)
        for optimizer in ("snes", "gradient"):
            spread, local = (
                c.with_options().fit(ROWS, LABELS, optimizer=optimizer, iterations=3)
                for c in (classifier, three_classes(**OPTIONS))
            )
            np.testing.assert_array_equal(spread.theta, local.theta)
            np.testing.assert_array_equal(spread.sigma, local.sigma)
        victim = min(client.run(os.getpid).values())
        pool = Watched(client.get_executor(), lambda n: n == 30 and os.kill(victim, signal.SIGKILL))
        assert_same(classifier.with_options(pool=pool).certify(ROWS, num_samples=1000), alone)
        assert pool.tasks > 60


def test_a_long_backlog_travels_in_bundles_with_the_same_votes():
    classifier = three_classes(shots=5, draws_per_job=10)
    with ThreadPoolExecutor(2) as threads:
        pool = Watched(threads)
        spread = classifier.with_options(pool=pool).certify(ROWS, num_samples=1000)
    assert_same(spread, classifier.certify(ROWS, num_samples=1000))
    assert pool.tasks < 400, "600 tasks"


def test_an_error_on_a_worker_reaches_the_caller():
    class Broken(ThreadPoolExecutor):
        def submit(self, *_):
            return super().submit(int, "lost")

    with Broken(1) as pool, pytest.raises(ValueError, match="lost"):
        three_classes(pool=pool).certify(ROWS)
