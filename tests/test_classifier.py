"""The primitive's own behaviour: arguments, PUBs, jobs and copies."""

import contextvars
import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BasePrimitiveJob, PrimitiveResult, StatevectorSampler
from qiskit.providers import JobStatus
from qiskit.quantum_info import Statevector

from qiskit_smoothcert import Certificates, SmoothedClassifier
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._execution.job import Job
from tests.classifiers import ROWS, assert_same, at_radius, rotation, three_classes, threshold


@pytest.fixture
def gate(monkeypatch):
    """Holds every simulation back until it is set."""
    opened, score = threading.Event(), StatevectorEngine.score
    monkeypatch.setattr(
        StatevectorEngine, "score", lambda *given: opened.wait(60) and score(*given)
    )
    yield opened
    opened.set()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": -0.1}, "sigma must not be negative, got -0.1"),
        ({"sigma": [0.1] * 2}, "sigma has 2 entries but the circuit has 1 noise sites"),
        ({"sigma": np.nan}, "sigma must be finite"),
        ({"sigma": {"s": 1}}, "sigma names 's'"),
        ({"theta": [1, 2]}, r"theta has shape \(2,\) but the circuit has 1 weights"),
        ({"input_params": [Parameter("y")]}, "'y', which is not a parameter"),
        ({"input_params": ["t", "t"]}, "'t' twice"),
        ({"input_params": ["t"]}, "no parameters to put noise on"),
        ({"noise_on": "gates"}, "noise_on must be one of"),
        ({"sites": ["s"]}, "'s', which is not a noise site"),
        ({"shots": 0}, "shots must be at least 1"),
        ({"shots": 1.5}, "shots must be a whole number"),
        ({"shots": None, "sampler": StatevectorSampler()}, "only the built-in simulator"),
        ({"sampler": "aer"}, "sampler"),
        ({"pool": 4}, "pool must be a concurrent.futures.Executor"),
        ({"pass_manager": 2}, "pass_manager must be a PassManager"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"interpret": lambda b: b - 1}, r"interpret\(0\) is -1"),
        ({"interpret": lambda b: "ab"[b]}, r"interpret\(0\) is 'a'"),
        ({"interpret": lambda b: 0}, "fewer than two classes"),
        ({"interpret": int, "observables": "Z"}, "only one of them"),
        ({"observables": "ZZ"}, "acts on 2 qubits"),
        ({"observables": "iZ"}, "real, finite coefficients"),
        ({"observables": []}, "number of observables"),
    ],
)
def test_bad_arguments_are_named(options, message):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    with pytest.raises((ValueError, TypeError), match=message):
        SmoothedClassifier(circuit, **options)


@pytest.mark.parametrize(
    ("pubs", "options", "message"),
    [
        ([ROWS], {}, r"PUB 0 must be a tuple.*run\(\[\(X,\)\]\)"),
        ((ROWS,), {}, "PUB 0 must be a tuple"),
        ([], {}, "pubs is empty"),
        ([(ROWS, np.ones((4, 9)))], {}, "must broadcast"),
        ([(ROWS,)], {"alpha": 1}, "alpha"),
        ([(ROWS,)], {"num_samples": 0}, "num_samples"),
        ([(ROWS,)], {"method": "wald"}, "method must be one of"),
        ([(ROWS,)], {"target_radius": 4}, "cannot certify target_radius=4"),
        ([(ROWS,)], {"shots": 5}, "with_options"),
        ([(ROWS,)], {"journal": "missing/run.journal"}, "does not exist"),
    ],
)
def test_run_validates_before_it_returns(pubs, options, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        three_classes().run(pubs, **options)


def test_certifying_without_weights_is_an_error():
    with pytest.raises(ValueError, match="call fit first"):
        rotation().certify(None)


def test_theta_and_sigma_can_be_given_by_name():
    names = three_classes().sites
    theta = pd.Series(np.arange(9.0), index=names)[::-1]
    classifier = three_classes(
        theta=theta, sigma={n: i for i, n in reversed(list(enumerate(names)))}
    )
    assert classifier.theta.tolist() == classifier.sigma.tolist() == list(range(9))


def test_leading_axes_broadcast():
    X, theta, sigma = at_radius(1, 2), [[[0.0]], [[-0.3]]], [[[[0.1]]], [[[0.2]]]]
    grid, single = threshold().run([(X, theta, sigma), (X[0],)]).result()
    truth = np.array([[[1, 2], [2, 1]], [[0.5, 1], [1, 0.5]]])
    assert grid.data.shape == (2, 2, 2)
    assert grid.data.label.tolist() == [[[1, 1], [0, 0]]] * 2
    assert np.all((truth - 0.15 < grid.data.radius) & (grid.data.radius <= truth))
    np.testing.assert_array_equal(grid.data.semi_axes, grid.data.radius[..., None] * sigma)
    assert grid.certified_accuracy([1, 1]) == 0.5
    assert single.data.shape == single.data.radius.shape == ()
    assert single.contains(0.05)


def test_a_pub_does_not_depend_on_those_after_it():
    sigma = [0.1] * 4 + [0] * 5
    alone = three_classes(sigma=sigma).certify(ROWS, num_samples=300)
    job = three_classes().run([(ROWS, None, sigma), (ROWS,)], num_samples=300)
    assert_same(job.result()[0], alone)


def test_pubs_with_and_without_states_share_a_job():
    zero, one = rotation(0.2).run([(None,), (Statevector([0, 1]),)], num_samples=50).result()
    assert (zero.data.label.tolist(), one.data.label.tolist()) == ([0], [1])


def test_run_is_asynchronous_and_snapshots_its_arguments(gate):
    classifier, X = threshold(), at_radius(1)
    job = classifier.run([(X,)], num_samples=200)
    assert isinstance(job, BasePrimitiveJob)
    assert (job.running(), job.done(), job.in_final_state()) == (True, False, False)
    with pytest.raises(TimeoutError):
        job.result(timeout=0)
    classifier.theta[0], classifier.sigma[0], X[0] = 3, 3, 3
    gate.set()
    result = job.result()
    assert (type(result), type(result[0])) == (PrimitiveResult, Certificates)
    assert_same(result[0], threshold().certify(at_radius(1), num_samples=200))
    assert (job.status(), job.cancel()) == (JobStatus.DONE, False)


def test_a_job_can_be_cancelled_while_it_runs():
    job = three_classes().run([(ROWS,)], num_samples=10**9)
    assert job.cancel()
    with pytest.raises(CancelledError):
        job.result(timeout=120)
    assert (job.status(), job.cancelled(), job.in_final_state()) == (
        JobStatus.CANCELLED,
        True,
        True,
    )


def test_an_error_in_a_job_reaches_its_result(monkeypatch):
    monkeypatch.setattr(StatevectorEngine, "score", lambda *_: 1 / 0)
    job = rotation(1.0).run([(None,)])
    with pytest.raises(ZeroDivisionError):
        job.result()
    assert job.status() == JobStatus.ERROR


def test_with_options_keeps_what_was_learned_and_shares_no_arrays():
    trained = three_classes().fit(ROWS, list("cbacba"), iterations=2)
    moved = trained.with_options(sampler=StatevectorSampler())
    assert (trained.shots, moved.shots) == (None, 1024)
    assert moved.classes.tolist() == list("abc")
    for name in ("theta", "sigma"):
        np.testing.assert_array_equal(getattr(moved, name), getattr(trained, name))
        assert not np.shares_memory(getattr(moved, name), getattr(trained, name))
    assert trained.with_options(sites=["θ[7]"]).sigma.tolist() == [trained.sigma[7]]
    with pytest.raises(ValueError, match="pass sigma= as well"):
        trained.with_options(noise_on="angles")
    with pytest.raises(TypeError, match="not 'shot'"):
        trained.with_options(shot=3)


def test_a_drawn_seed_is_recorded_and_repeats_the_run():
    first = three_classes(seed=None).certify(ROWS, num_samples=300)
    assert first.metadata["seed"] != three_classes(seed=None).seed
    assert_same(three_classes(seed=first.metadata["seed"]).certify(ROWS, num_samples=300), first)


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_is_shown_only_when_wanted(capsys, progress):
    rotation(1.0).certify(None, progress=progress)
    output = capsys.readouterr()
    assert (output.out, bool(output.err)) == ("", bool(progress))


def test_a_job_sees_the_context_that_it_was_started_in():
    session = contextvars.ContextVar("session")
    session.set("open")
    assert Job(session.get, threading.Event()).result() == "open"
