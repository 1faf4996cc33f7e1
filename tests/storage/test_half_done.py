"""Half-done runs of every release resume, with nothing lost and nothing paid twice."""

import json
import shutil

import numpy as np
import pytest
from qiskit.quantum_info import Pauli

from qiskit_smoothcert._execution import streams
from qiskit_smoothcert._methods import sampling
from qiskit_smoothcert.training import _problem
from tests.storage import runs
from tests.storage.stored import STORED, recorded_draws

pytestmark = pytest.mark.filterwarnings("error::qiskit_smoothcert.SmoothCertWarning")
UNIDENTIFIABLE = [runs.local_head, runs.local_unitary]


def stored(*kinds):
    names = [run.__name__ for run in kinds]
    folders = [folder for folder in sorted(STORED.glob("half-done-*/*")) if folder.name in names]
    return pytest.mark.parametrize(
        "folder", folders, indirect=True, ids=lambda f: f"{f.parent.name[-7:]}-{f.name}"
    )


@pytest.fixture
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def resume(folder, **changes):
    return runs.resume(getattr(runs, folder.name), folder, **changes)


def expected(folder):
    """What the release that began the run gave when it finished it."""
    return json.loads((folder / "expected.json").read_text())


def assert_alike(found, known):
    """The copy that a new draw falls on is random, and so are the rows of its job."""
    assert len(found.pop("new jobs", ())) == len(known.pop("new jobs", ()))
    for name, value in known.items():
        value = list(value.values()) if isinstance(value, dict) else value
        own = list(found[name].values()) if isinstance(found[name], dict) else found[name]
        np.testing.assert_allclose(own, value, rtol=1e-4, atol=1e-6, err_msg=name)


@stored(*runs.PAID)
def test_a_paid_run_ends_as_it_would_have(folder):
    assert_alike(resume(folder), expected(folder))


@stored(*runs.STOPPABLE)
def test_a_fit_or_sweep_ends_as_it_would_have(folder):
    assert_alike(resume(folder), expected(folder))


@stored(*set(runs.JOURNALLED) - {*UNIDENTIFIABLE, runs.local_coupling})
def test_a_simulators_journal_takes_only_the_missing_draws(folder, drawn):
    kept, found = recorded_draws(folder / "run.journal"), resume(folder)
    assert kept > 0
    assert sum(drawn) == np.sum(found["counts"]) - kept
    np.testing.assert_allclose(found["radius"], expected(folder)["radius"], atol=0.25)
    drawn.clear()
    assert resume(folder) == found
    assert not drawn


@stored(runs.local_coupling)
def test_a_tolerance_for_both_pulses_of_a_cz_goes_on_as_half_for_each(folder, drawn):
    with pytest.raises(ValueError, match="halve"):
        resume(folder)
    kept = recorded_draws(folder / "run.journal")
    found = resume(folder, tolerance={"amplitude": 0.02, "coupling": 0.01, "phase": 0.01})
    assert_alike(found, expected(folder))
    assert 0 < sum(drawn) == np.sum(found["counts"]) - kept < np.sum(found["counts"])


@stored(*UNIDENTIFIABLE)
def test_a_simulators_journal_that_may_be_another_runs_is_left_alone(folder, drawn):
    before = (folder / "run.journal").read_bytes()
    with pytest.warns(UserWarning, match=r"starts again in .*run\.journal\.restarted"):
        found = resume(folder)
    assert sum(drawn) == np.sum(found["counts"])
    drawn.clear()
    assert resume(folder) == found
    assert not drawn
    assert (folder / "run.journal").read_bytes() == before


@stored(runs.local_unitary)
def test_no_old_vote_counts_for_another_matrix(folder):
    with pytest.warns(UserWarning, match="starts again"):
        assert resume(folder, matrix=np.eye(2))["counts"] == [[256, 0]]


@stored(runs.paid_unitary)
@pytest.mark.parametrize("place", ["in_circuit", "in_input"])
def test_no_old_job_counts_for_another_matrix(folder, place):
    before = (folder / "run.journal").read_bytes()
    with pytest.raises(ValueError, match="circuits differ"):
        resume(folder, **{place: Pauli("Z").to_matrix()})
    assert (folder / "run.journal").read_bytes() == before


@pytest.mark.parametrize("run", [runs.paid_copies, runs.paid_looks, runs.paid_fit_with_copies])
def test_a_release_may_change_its_streams_cuts_and_deal(run, tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    runs.break_off(run, first)
    second = shutil.copytree(first, tmp_path / "second")
    unchanged = runs.resume(run, first)

    def other_sequence(entropy, spawn_key=()):
        return sequence(entropy, spawn_key=(*spawn_key, 1))

    def reversed_cut(*given, **options):
        return reversed(list(cut(*given, **options)))

    sequence, cut, divide = np.random.SeedSequence, sampling.cut_interleaved, _problem.divide
    monkeypatch.setattr(streams.np.random, "SeedSequence", other_sequence)
    monkeypatch.setattr(sampling, "cut_interleaved", reversed_cut)
    monkeypatch.setattr(
        _problem,
        "divide",
        lambda runner, size, *more: divide(runner, (size[0] - 1, size[1]), *more),
    )
    changed = runs.resume(run, second)
    if run is runs.paid_fit_with_copies:  # Only the iteration that was in flight is paid for.
        iteration = min(unchanged["theta"])
        assert changed["theta"][iteration] == unchanged["theta"][iteration]
    elif run is runs.paid_copies:
        assert_alike(changed, unchanged)
    else:
        assert changed["counts"][::2] == unchanged["counts"][::2]
        assert '"kind": "streams"' in (second / "run.journal").read_text()


@stored(runs.paid_fit)
def test_a_paid_fit_that_has_lost_its_checkpoint_replays_its_jobs(folder):
    (folder / "fit.json").unlink()
    found, known = resume(folder), expected(folder)
    assert found["new jobs"] == known["new jobs"]
    assert found["loss"] == pytest.approx(known["loss"])
