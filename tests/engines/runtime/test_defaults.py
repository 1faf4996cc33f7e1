"""Under default settings a paid call has a small bill, a private journal and an exact claim."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator

from qiskit_smoothcert import Certificates, SmoothedClassifier, SmoothedEstimator, SmoothedSampler
from qiskit_smoothcert.integrations import SklearnClassifier
from qiskit_smoothcert.training import SNES, sweep
from tests.engines.runtime.calls import X, assert_paid_once, certify
from tests.engines.runtime.client import backend_at, classifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MANY = np.linspace(0, 3, 300)[:, None]


def estimate(clf, **options):
    (circuit := QuantumCircuit(1)).ry(Parameter("t"), 0)
    estimator = SmoothedEstimator(0.1, sampler=clf._runner.options.sampler)
    return estimator.run([(circuit, "Z", MANY)], **options)


DEAR_CALLS = {
    "certify": lambda clf: clf.certify(MANY),
    "run": lambda clf: clf.run([(X,)], journal="named"),
    "predict": lambda clf: clf.predict(MANY),
    "probabilities": lambda clf: clf.probabilities(MANY),
    "certify_bare": lambda clf: clf.certify_bare(MANY),
    "fit": lambda clf: clf.fit(X, [0, 1]),
    "estimator": estimate,
}


@pytest.mark.parametrize("name", DEAR_CALLS)
def test_a_dear_call_needs_a_budget(server, backend, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"(?s)may pass 60 QPU seconds.*QPU s.*budget=.*advise"):
        DEAR_CALLS[name](classifier(backend, shots=1024, draws_per_job=None))
    assert not server.requests.count("submit")
    assert not list(tmp_path.iterdir())


def test_a_resumed_call_is_priced_by_what_is_left(server, backend, journal):
    def call(**options):
        clf = classifier(backend, shots=1, draws_per_job=1)
        return clf.certify(X, num_samples=16, journal=journal, **options)

    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match="failed"):
        call(budget=70)
    with pytest.raises(ValueError, match="needs budget="):
        call()
    with pytest.warns(UserWarning, match="budget of 45"):
        call(budget=45)
    assert call().metadata["complete"]
    assert len(server.paid) == 32


def test_a_call_without_a_budget_stops_where_the_bill_would_pass_it(server, backend):
    server.seconds_a_job = 25
    with pytest.warns(UserWarning, match="default budget of 60.*after 2 of 3 iterations"):
        classifier(backend).fit(X, [0, 1], optimizer=SNES(population=4), iterations=3)
    assert 50 <= server.billed < 60


def test_a_sweep_is_priced_as_a_whole(server, backend, tmp_path):
    def call(**options):
        clf, storage = classifier(backend, draws_per_job=None), tmp_path / "sweep.db"
        options = {"iterations": 2, "num_samples": 20, "storage": storage} | options
        return sweep(clf, X, [0, 1], (X, [0, 1]), **options)

    with pytest.raises(ValueError, match="storage="):
        call(trials=1, storage=None)
    with pytest.raises(ValueError, match=r"needs budget=.*10 missing trials"):
        call(trials=10)
    with pytest.raises(RuntimeError, match="cannot pay for the sweep"):
        call(trials=2, budget=10)
    assert not server.jobs
    assert len(call(trials=2, budget=13).trials) == 2
    assert 12 < server.billed < 13


def test_another_providers_device_has_the_same_limit_and_a_journal(tmp_path):
    class Provider(GenericBackendV2):
        jobs = 0

        def run(self, circuits, **options):
            Provider.jobs += 1
            if Provider.jobs == failing:
                raise ConnectionError
            return AerSimulator().run(circuits, **options)

    failing = None
    clf = classifier(Provider(2, seed=0))
    with pytest.raises(ValueError, match="needs budget="):
        clf.certify(MANY)
    clf.certify(X, num_samples=15)
    failing = Provider.jobs + 3
    with pytest.raises(ConnectionError, match="work is kept"):
        clf.certify(X, num_samples=15)
    (journal,) = tmp_path.glob("*.journal")
    assert '"done"' in journal.read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="it needs modes")
@pytest.mark.parametrize(
    "call",
    [lambda clf: clf.predict(X, num_samples=15), lambda clf: clf.fit(X, [0, 1], iterations=2)],
)
def test_what_lies_in_the_temporary_folder_is_private(server, backend, tmp_path, call):
    def look(_):
        modes.extend(
            file.stat().st_mode & 0o777 for file in tmp_path.iterdir() if file.stat().st_size
        )

    modes = []
    server.on("submit", look)
    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match="work is kept"):
        call(classifier(backend, head=np.exp, draws_per_job=None))
    assert len(modes) >= 2
    assert set(modes) == {0o600}


@pytest.mark.parametrize("options", [{}, {"head": np.exp}, {"copies": 2}])
@pytest.mark.parametrize("method", ["certify", "probabilities"])
def test_a_run_goes_on_only_with_a_classifier_on_its_qubits(
    server, backend, journal, options, method
):
    def call(clf):
        more = {"num_samples": 15} if method == "certify" else {}
        return getattr(clf, method)(X, journal=journal, **more)

    first = classifier(backend, **options)
    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match="failed"):
        call(first)
    later = backend_at(server.server_port)
    worse = InstructionProperties(1e-6, 0.4)
    later.target.update_instruction_properties("measure", tuple(first.layouts[0]), worse)
    sent = len(server.jobs)
    with pytest.raises(ValueError, match=rf"(?s)on the qubits \[{first.layouts[0][0]}\].*\.load\("):
        call(classifier(later, **options))
    assert len(server.jobs) == sent
    head = options.get("head")
    kept = SmoothedClassifier.load(f"{journal}.classifier.json", sampler=later, head=head)
    call(kept)
    assert kept.layouts[0] == first.layouts[0]
    assert len(server.jobs) == sent + 1
    used = [
        {c.find_bit(s.qubits[0]).index for c in job.circuits for s in c.data} for job in server.jobs
    ]
    assert used[-1] == used[0]


@pytest.mark.parametrize(
    ("options", "certified"),
    [
        ({}, True),
        ({"method": "union-bound"}, True),
        ({"target_radius": 0.1}, True),
        ({"method": "betting"}, False),
    ],
)
def test_votes_from_two_calibrations_certify_their_mixture_or_nothing(
    server, backend, tmp_path, options, certified
):
    server.seconds_a_job = 2
    server.on("results", lambda _: server.recalibrate(), after=True)
    with pytest.warns(UserWarning, match="mixture"):
        result = classifier(backend, draws_per_job=2).certify(X[:1], num_samples=30, **options)
    ((before, after),) = result.metadata["draws_by_calibration"]
    assert 0 < before < before + after == result.data.num_samples[0]
    result.save(tmp_path / "file")
    for each in (result, Certificates.load(tmp_path / "file")):
        assert (each.data.status == "certified") == certified == ~each.data.abstained
        assert each.covers_error(1e-6).covered == certified


def test_a_finished_run_needs_no_budget_for_smaller_jobs(server, backend, journal):
    whole = certify(backend, journal)
    again = classifier(backend, draws_per_job=1).certify(
        X, num_samples=15, journal=journal, budget=7
    )
    assert again.metadata["job_ids"] == whole.metadata["job_ids"]


def test_a_fit_that_has_lost_its_checkpoint_replays_its_jobs(server, backend, tmp_path):
    def theta():
        clf = classifier(backend, theta=None, seed=None, draws_per_job=None)
        return clf.fit(X, [0, 1], iterations=2, checkpoint=tmp_path / "fit").theta

    first = theta()
    (tmp_path / "fit").unlink()
    assert theta() == theta() == first
    assert len(server.jobs) == 2


def test_a_job_that_is_too_large_for_the_service_is_cut_again(server, backend, journal):
    server.on("submit", lambda _: 413)
    with pytest.raises(Exception, match="413"):
        certify(backend, journal, draws_per_job=30)
    assert_paid_once(server, certify(backend, journal))


def test_a_smoothed_sampler_has_the_same_limit(server, backend):
    (circuit := QuantumCircuit(5, 1)).rz(Parameter("t"), 0)
    circuit.measure(0, 0)
    with pytest.raises(ValueError, match=r"past the budget of 60.*budget="):
        SmoothedSampler(backend, 0.1, shots_per_draw=4096).run([(circuit, MANY)], shots=4096)
    with pytest.raises(ValueError, match="past the budget of 1,"):
        SmoothedSampler(backend, 0.1, budget=1).run([(circuit, [0.0])], shots=2)
    assert not server.jobs
    SmoothedSampler(backend, 0.1, budget=3).run([(circuit, [0.0])], shots=2).result()
    assert server.billed < 3


def test_the_scikit_learn_adapter_passes_its_budget_on(server, backend):
    adapter = SklearnClassifier(classifier(backend, draws_per_job=None), iterations=1, budget=3)
    adapter.fit(X, [0, 1])
    with pytest.raises(RuntimeError, match="budget of 3 QPU seconds"):
        adapter.predict(MANY)
    assert len(server.jobs) <= 2


def test_the_classifier_kept_for_a_bare_run_has_its_qubits_and_still_its_sites(
    server, backend, journal
):
    first = classifier(backend, noise_on="calibration", shots=40, copies=2)
    bound = first.certify_bare(X, journal=journal)
    later = backend_at(server.server_port)
    worse = InstructionProperties(1e-6, 0.4)
    later.target.update_instruction_properties("measure", tuple(first.layouts[0]), worse)
    moved = first.with_options(sampler=later, copies=2)
    assert moved.layouts[0] != first.layouts[0]
    with pytest.raises(ValueError, match="belongs to a run on the qubits"):
        moved.certify_bare(X, journal=journal)
    kept = SmoothedClassifier.load(f"{journal}.classifier.json", sampler=later)
    assert kept.certify_bare(X, journal=journal).metadata["job_ids"] == bound.metadata["job_ids"]
    assert kept.layouts[0] == first.layouts[0]
    # The circuit of a bare run has no offsets, so it must never stand in for the smoothed one.
    assert (
        json.loads(Path(f"{journal}.classifier.json").read_text())["engine"]["compilation"] is None
    )


def test_draws_under_an_unknown_calibration_count_as_mixed(server, backend):
    server.seconds_a_job = 2
    server.on("results", lambda _: server.recalibrate(), after=True)
    with pytest.warns(UserWarning, match="mixture"):
        result = classifier(backend, draws_per_job=2).certify(
            X[:1], num_samples=30, method="betting"
        )
    record = result._record
    for draws, lost in [([30, 0], False), ([20, 0], True)]:
        metadata = record.metadata.replace(draws_by_calibration=[draws])
        assert replace(record, metadata=metadata).lost_to_recalibration == lost
