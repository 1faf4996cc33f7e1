"""A long call says so before it starts, shows its progress, and stops when it is told to."""

import itertools
import threading
import warnings
from concurrent.futures import CancelledError

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from tqdm import tqdm

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler
from qiskit_smoothcert._engines.base import Pace
from qiskit_smoothcert._engines.device import adapter as base
from qiskit_smoothcert._engines.samplers.engine import SamplerEngine
from qiskit_smoothcert._engines.simulator.statevector import engine as built_in
from qiskit_smoothcert._execution import progress as _forecast
from qiskit_smoothcert.results import Plan
from tests.classifiers import assert_same, at_radius, threshold
from tests.engines.device.support import Opaque, Wrapper
from tests.engines.samplers.test_guards import measured_coin

pytestmark = pytest.mark.filterwarnings("error:this call will take")
X, y = at_radius(2, -2), [1, 0]


def wide(qubits, **options):
    circuit = efficient_su2(
        qubits, reps=10
    )  # Fewer would leave few enough live qubits to be quick.
    readout = {"interpret": lambda outcome: outcome.bit_count() % 2, "num_classes": 2}
    return SmoothedClassifier(circuit, theta=np.ones(circuit.num_parameters), **readout, **options)


def taking(monkeypatch, seconds):
    monkeypatch.setattr(SamplerEngine, "pace", lambda *_: Pace(seconds, "slowly"))
    return threshold(sampler=AerSimulator(), shots=1)


def test_24_qubits_warn_before_any_work_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setattr(SamplerEngine, "score", None)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    classifier = wide(24)
    said = r"take about [\d.]+ (hours|days).* 10,000 draws.*state vector of 24 qubits.*limit is 20"
    # Twice, since the first must release the journal.
    for _ in range(2):
        with pytest.raises(UserWarning, match=said):
            classifier.certify(None, journal=tmp_path / "j")
    with pytest.raises(UserWarning, match=said):
        classifier.run([(None,)])
    with pytest.raises(UserWarning, match=r"up to about \d+(\.\d)? hours.*up to 1,000 draws"):
        classifier.predict(None)
    with pytest.raises(UserWarning, match=r"500 draws.*24 qubits.*pass fewer inputs"):
        classifier.probabilities(None, np.tile(classifier.theta, (500, 1)))
    assert classifier.plan(None).executions == 10_240_000


def test_the_built_in_simulator_and_a_smoothed_sampler_warn_too(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    with pytest.raises(UserWarning, match=r"built-in simulator, with \d+ gates on 20 qubits"):
        wide(20).certify(None, num_samples=1_000_000)
    with pytest.raises(UserWarning, match=r"built-in simulator.*iterations="):
        threshold().fit(X, y, iterations=10**10)
    with pytest.raises(UserWarning, match=r"10,000,000 draws.*shots_per_draw"):
        SmoothedSampler(StatevectorSampler(), 0.1).run([(measured_coin(), [0])], shots=10**7)


def test_the_warning_comes_once_at_the_users_line_and_not_for_minutes(monkeypatch):
    taking(monkeypatch, 1).certify(X, num_samples=100)
    with pytest.warns(UserWarning, match="about 33 minutes, at 10 s a draw: 200 draws") as caught:
        taking(monkeypatch, 10).run([(X,)], num_samples=100).result()
    assert [warning.filename for warning in caught] == [__file__]


def test_a_call_that_may_stop_early_warns_only_if_it_goes_on(monkeypatch):
    classifier = taking(monkeypatch, 2)
    classifier.predict(at_radius(20))
    with pytest.warns(UserWarning, match="up to about") as caught:
        classifier.run([(at_radius(1),)], target_radius=1, num_samples=1000).result()
    assert [warning.filename for warning in caught] == [__file__]


def test_work_that_a_journal_or_checkpoint_holds_is_not_counted(monkeypatch, tmp_path):
    def calls():
        taking(monkeypatch, 10).certify(X, num_samples=100, journal=tmp_path / "j")
        taking(monkeypatch, 10).fit(X, y, iterations=4, checkpoint=tmp_path / "c")

    with pytest.warns(UserWarning, match="this call will take about") as caught:
        calls()
    assert sum("this call" in str(warning.message) for warning in caught) == 2
    calls()


def test_the_clock_warns_of_a_sampler_that_has_no_estimate(monkeypatch):
    class Clock:
        monotonic = itertools.count(step=100).__next__

    monkeypatch.setattr(_forecast, "time", Clock)
    classifier = threshold(sampler=Opaque(StatevectorSampler().run), shots=1, draws_per_job=10)
    with pytest.warns(UserWarning, match="28 minutes, at 10 s a draw: 170 draws run on Opaque"):
        classifier.certify(X, num_samples=100)


def test_a_pause_is_not_taken_for_the_pace(monkeypatch):
    class Clock:
        pauses = itertools.chain([0, 0, 100, 100], itertools.repeat(1))
        monotonic = itertools.accumulate(pauses).__next__

    monkeypatch.setattr(_forecast, "time", Clock)
    threshold(draws_per_job=10).certify(X, num_samples=1000)
    assert Clock.monotonic() > 300


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(base, "_rows_in_time", lambda effort, slowdown: 16)
    monkeypatch.setattr(built_in, "SECONDS_A_STEP", 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampler": AerSimulator(), "shots": 2},
        {"sampler": SmoothedSampler(AerSimulator(), 0.1), "shots": 3},
    ],
)
def test_the_bar_moves_within_a_batch_and_counts_each_draw_once(options, request, monkeypatch):
    whole, steps = threshold(**options).certify(X, num_samples=40), []
    request.getfixturevalue("short_steps")
    monkeypatch.setattr(tqdm, "update", lambda _, draws: steps.append(draws))
    assert_same(threshold(**options).certify(X, num_samples=40, progress=True), whole)
    assert (sum(steps), max(steps) <= 16) == (80, True)


def test_the_bar_of_a_fit_moves_within_an_iteration(monkeypatch, capsys):
    monkeypatch.setattr("qiskit_smoothcert._execution.progress._DELAY", 0)
    with warnings.catch_warnings(action="ignore"):
        threshold().fit(X, y, iterations=1, progress=True)
    assert " draws" in capsys.readouterr().err


@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("smoothed", [False, True])
def test_cancelling_stops_a_sampler_within_a_batch(smoothed):
    started, go_on = threading.Event(), threading.Event()

    class Paused(Wrapper):
        def run(self, pubs, *, shots=None):
            if pubs[0][0].name == base.PROBE_NAME:
                return self.inner.run(pubs, shots=shots)
            started.set()
            go_on.wait()
            return super().run(pubs, shots=shots)

    spy = Paused(StatevectorSampler())
    if smoothed:
        job = SmoothedSampler(spy, 0.1).run([(measured_coin(), [0])])
    else:
        job = threshold(sampler=spy, shots=1).run([(X,)], num_samples=500)
    started.wait()
    threading.Thread(target=lambda: (job._cancelled.wait(), go_on.set())).start()
    assert job.cancel()
    with pytest.raises(CancelledError):
        job.result()
    assert [len(pubs[0][1]) for pubs in spy.jobs] == [16]


@pytest.mark.usefixtures("short_steps")
def test_ctrl_c_does_not_wait_for_the_kernels_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    busy, released, ended = threading.Event(), threading.Event(), threading.Event()
    score, steps = built_in.StatevectorEngine.score, []

    def held(self, batch, advance):
        if batch.values[0, 0] == X[0, 0]:
            busy.wait()
            raise KeyboardInterrupt
        busy.set()
        released.wait()
        try:
            return score(self, batch, lambda rows: (steps.append(rows), advance(rows)))
        finally:
            ended.set()

    monkeypatch.setattr(built_in.StatevectorEngine, "score", held)
    with pytest.raises(KeyboardInterrupt):
        threshold(draws_per_job=100).certify(X, num_samples=100)
    released.set()
    ended.wait()
    assert len(steps) == 1  # Its size is that of this processor's vectors.


@pytest.mark.parametrize("sampler", [None, AerSimulator(), FakeManilaV2()])
def test_a_plan_without_an_ibm_device_is_hypothetical(sampler):
    plan = threshold(sampler=sampler, shots=10).plan(X, num_samples=100)
    assert f"{plan.seconds:,.1f} QPU s (hypothetical" in repr(plan)
    released = Plan(plan.jobs, plan.executions, plan.seconds, plan.largest_radius)
    assert released == plan
    assert "hypothetical" not in repr(released)
