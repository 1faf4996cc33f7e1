"""Sweeps that meet in one storage."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
import pytest

from qiskit_smoothcert.training import sweep
from tests.training.problems import X, Y, graded


def run(storage, trials=2, **options):
    quick = {"iterations": 1, "num_samples": 20, "seed": 0}
    found = sweep(graded(), X, Y, (X, Y), trials=trials, storage=storage, **quick | options)
    return [(trial.settings, trial.theta.tolist()) for trial in found.trials]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "sweep.db"


def test_a_second_writer_is_refused_however_it_names_the_file(file):
    def meanwhile(_):
        for same in (file, f"sqlite:///{file}", optuna.storages.RDBStorage(f"sqlite:///{file}")):
            with pytest.raises(RuntimeError, match=r"another sweep is writing .*sweep\.db"):
                run(same)
        seen.extend([run(file, trials=1), run(file, trials=1, study_name="other")])

    seen, first = [], run(file, trials=1)
    assert run(file, callback=meanwhile) == run(None)
    assert seen == [first, first]
    assert list(file.parent.iterdir()) == [file]


def test_sweeps_that_start_together_on_a_new_storage(file):
    def attempt(name):
        def wait_for_the_refusal(_):
            assert refused.wait(60)

        together.wait()
        try:
            return len(run(file, trials=1, study_name=name, callback=wait_for_the_refusal))
        except RuntimeError as error:
            refused.set()
            return str(error)[:13]

    together, refused = threading.Barrier(3), threading.Event()
    with ThreadPoolExecutor(3) as threads:
        *same, other = threads.map(attempt, "aab")
    assert (set(same), other) == ({1, "another sweep"}, 1)


def test_sweeps_in_a_storage_without_a_lock_share_the_trials():
    def second(_):
        calls.append("second")
        if len(calls) > 2:
            raise KeyboardInterrupt

    def first(_):
        if not calls:
            with pytest.raises(KeyboardInterrupt):
                run(storage, trials=3, callback=second)
        calls.append("first")

    storage, calls = optuna.storages.InMemoryStorage(), []
    assert run(storage, trials=3, callback=first) == run(None, trials=3)
    assert calls == ["second"] * 3 + ["first"]


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_killed_sweep_leaves_no_lock_even_if_its_worker_lives(file):
    script = """
import os, signal, sys
from tests.training.test_sweep_storage import run
def die(_):
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)
run(sys.argv[1], callback=die)
"""
    command, pipes = (
        [sys.executable, "-c", script, file],
        dict.fromkeys(["stdin", "stdout"], subprocess.PIPE),
    )
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as victim:
        assert (victim.stdout.readline(), victim.wait(120)) == (b"forked\n", -9)
        assert run(file) == run(None)
    assert list(file.parent.iterdir()) == [file]


def test_a_file_that_is_no_database_is_named_and_left_alone(file):
    file.write_text(notes := "my notes\n" * 100)
    with pytest.raises(OSError, match=r"sweep\.db cannot be used: file is not a database; check"):
        run(file)
    assert file.read_text() == notes
