"""Full disks, huge files and modes, for saved files, checkpoints and journals."""

import base64
import errno
import json
import os
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from qiskit_smoothcert import Certificates, SmoothedClassifier
from qiskit_smoothcert._storage import schemas
from qiskit_smoothcert._storage.journal import Journal
from qiskit_smoothcert._storage.schemas import Blob, JobLine
from tests.classifiers import assert_same, at_radius, threshold
from tests.disks import disk_under

X = at_radius(2, -1)
BLOCK = 1 << 20
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs modes, pipes or sparse files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def certify(journal=None):
    return threshold(draws_per_job=50).certify(X, num_samples=100, journal=journal)


def note(name, reason=""):
    return JobLine(name=name, attempt=0, state="lost", job_id="job", reason=reason)


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 10 * BLOCK
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("share", [0, 0.1, 0.7, 0.99])
def test_a_journal_that_filled_its_disk_resumes(path, monkeypatch, share):
    whole, size = certify(path), path.stat().st_size
    path.unlink()
    with disk_under(path, monkeypatch) as disk:
        disk.free = int(share * size)
        with pytest.raises(OSError, match=r"journal \S*file .*No space.*free some space") as raised:
            certify(path)
    assert raised.value.errno == errno.ENOSPC
    assert_same(certify(path.rename(path.with_name("moved"))), whole)


def test_a_record_after_a_torn_one_is_not_joined_to_it(path, monkeypatch):
    with disk_under(path, monkeypatch) as disk, closing(Journal(path)) as journal:
        journal.begin([])
        disk.free = 9
        with pytest.raises(OSError, match="No space"):
            journal.append(note("torn"))
        disk.free = 1000
        journal.append(note("whole"))
    with closing(Journal(path)) as journal:
        journal.resume([])
        assert [line.name for line in journal.lines(JobLine)] == ["whole"]


def test_a_failure_on_closing_does_not_cost_the_results(path, monkeypatch):
    with disk_under(path, monkeypatch) as disk:
        disk.fails_on_close = True
        with pytest.warns(UserWarning, match="file may lack its last lines: No space") as warned:
            result = certify(path)
    assert [warning.filename for warning in warned] == [__file__]
    assert_same(result, certify(path))


@posix
def test_the_systems_own_refusal_names_the_file(tmp_path):
    script = """
import resource
from tests.classifiers import threshold
from tests.training.problems import X, Y
clf = threshold()
result = clf.certify(X, num_samples=50)
clf.save("model")
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
for call in (
    lambda: clf.save("model"), lambda: result.save("result"),
    lambda: clf.certify(X, journal="journal"), lambda: clf.fit(X, Y, checkpoint="checkpoint"),
):
    try:
        call()
    except OSError as error:
        print(error)
"""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)
    names = "model", "result", "journal", "checkpoint"
    for name, line in zip(names, output.decode().splitlines(), strict=True):
        assert f"{name} could not be written: {os.strerror(errno.EFBIG)};" in line
    assert SmoothedClassifier.load(tmp_path / "model").theta == [0]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["journal", "model"]
    assert_same(certify(tmp_path / "journal"), certify())


@posix
@pytest.mark.parametrize(
    ("start", "end"),
    [(b"", b""), (b'{"format": "qiskit_smoothcert.certificates", ', b""), (b'{"a": "', b'"}')],
)
@pytest.mark.parametrize(
    "call",
    [
        Certificates.load,
        SmoothedClassifier.load,
        certify,
        lambda path: threshold().fit(X, [1, 0], checkpoint=path),
    ],
)
def test_a_huge_foreign_file_is_refused_unread(path, start, end, call):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(8 << 30)
        file.seek(-len(end), os.SEEK_END)
        file.write(end)
    with in_little_memory(), pytest.raises(ValueError, match=r"file .*is not a .*check the path"):
        call(path)
    assert path.stat().st_size == 8 << 30


@posix
def test_a_long_run_of_zeros_that_a_crash_left_is_dropped(path):
    whole, size = certify(path), path.stat().st_size
    os.truncate(path, 20 * BLOCK)
    assert_same(certify(path), whole)
    assert path.stat().st_size == size


def test_a_journal_may_have_long_lines(path):
    long = "x" * BLOCK
    with closing(Journal(path)) as journal:
        journal.begin([])
        journal.append(note("first", 2 * long))
        journal.append(note("last"))
    with closing(Journal(path)) as journal:
        journal.resume([])
        assert [len(line.reason) for line in journal.lines(JobLine)] == [2 * BLOCK, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_opens_wherever_an_editor_put_its_format(path, encoding):
    (result := certify()).save(path)
    entries = list(json.loads(path.read_text()).items())
    for shift in range(len(entries)):
        text = json.dumps(dict(entries[shift:] + entries[:shift]), indent=1)
        path.write_text(f"\n{text}\n", encoding=encoding, newline="\r\n")
        assert_same(Certificates.load(path), result)


@pytest.mark.parametrize("start", [b"", b"QISKIT"])
def test_a_part_that_inflates_hugely_is_refused(path, monkeypatch, start):
    monkeypatch.setattr(schemas, "MAX_FILE_BYTES", 3 * BLOCK)
    threshold().save(path)
    document, packed = json.loads(path.read_text()), zlib.compress(start + bytes(12 * BLOCK))
    document["source"]["qpy"]["zlib_base64"] = base64.b64encode(packed).decode()
    path.write_text(json.dumps(document))
    with in_little_memory(), pytest.raises(ValueError, match=r"file is damaged.*inflates.*Restore"):
        SmoothedClassifier.load(path)


def test_a_large_circuit_that_compresses_well_is_not_refused():
    data = b"QISKIT" + bytes(3 * BLOCK)
    assert Blob.of(data).data() == data


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o666], ids=oct)
def test_saving_over_a_file_keeps_its_mode_throughout(path, monkeypatch, mode):
    def recording(*arguments, **keywords):
        descriptor = create(*arguments, **keywords)
        drafts.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    (link := path.with_name("link")).symlink_to(path)
    create, drafts = os.open, []
    monkeypatch.setattr(os, "open", recording)
    threshold().save(link)
    assert drafts == [mode & 0o600]
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0
    assert link.is_symlink()


@posix
def test_a_new_file_has_the_usual_mode(path):
    threshold().save(path)
    (usual := path.with_name("usual")).touch()
    assert path.stat().st_mode == usual.stat().st_mode


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="only root gives files away")
@pytest.mark.parametrize("allowed", [True, False])
def test_no_other_group_gains_access(path, monkeypatch, allowed):
    def refuse(*_):
        raise PermissionError

    path.touch()
    path.chmod(0o640)
    os.chown(path, 1234, 5678)
    if not allowed:
        monkeypatch.setattr(os, "chown", refuse)
    threshold().save(path)
    found = path.stat()
    expected = (1234, 5678, 0o640) if allowed else (0, os.getegid(), 0o600)
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == expected


@posix
def test_a_pipe_is_not_replaced(path):
    os.mkfifo(path)
    for call in (threshold().save, certify):
        with pytest.raises(OSError, match="ordinary file"):
            call(path)
    assert path.is_fifo()


WRITERS = {
    "classifier": lambda path: threshold().save(path),
    "certificates": lambda path: certify().save(path),
    "report": lambda path: certify().save_report(path),
    "journal": certify,
    "checkpoint": lambda path: threshold().fit(X, [1, 0], iterations=1, checkpoint=path),
}


@pytest.mark.parametrize("kind", [*WRITERS, "notes"])
def test_a_file_is_replaced_by_its_own_kind_alone(path, kind):
    WRITERS.get(
        kind, lambda path: path.write_text('[{"format": "qiskit_smoothcert.classifier"}, "<html>"]')
    )(path)
    before = path.read_bytes()
    for other in WRITERS.keys() - {kind}:
        with pytest.raises((FileExistsError, ValueError), match=f"not a {other} file"):
            WRITERS[other](path)
        assert path.read_bytes() == before
    if kind in WRITERS:
        WRITERS[kind](path)


def test_a_file_of_its_own_kind_is_replaced_even_if_it_was_edited_or_cut(path):
    threshold().save(path)
    whole = path.read_text()
    for data in (whole[:200].encode(), whole.encode("utf-16"), b""):
        path.write_bytes(data)
        threshold(theta=[0.5]).save(path)
        assert SmoothedClassifier.load(path).theta == [0.5]


@pytest.mark.parametrize("keyword", ["journal", "checkpoint"])
def test_a_side_file_is_replaced_by_its_own_run_alone(path, keyword):
    def call():
        clf = threshold(head=abs)
        return (
            clf.certify(X, journal=path)
            if keyword == "journal"
            else clf.fit(X, [1, 0], iterations=1, checkpoint=path)
        )

    threshold(theta=[0.5]).save(beside := path.with_name("file.classifier.json"))
    with pytest.raises(FileExistsError, match=f"belongs to another run.*{keyword}="):
        call()
    assert SmoothedClassifier.load(beside).theta == [0.5]
    assert not path.exists()
    beside.unlink()
    call()
    call()
    assert SmoothedClassifier.load(beside, head=abs).theta == [0]
