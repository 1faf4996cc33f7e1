"""A run resumes although building its classifier again gives other gates or qubits."""

import re
import shutil
from pathlib import Path

import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier

LINE = GenericBackendV2(
    6, ["rz", "sx", "x", "cz"], coupling_map=[[q, q + 1] for q in range(5)], seed=1
)
X = [[0.1], [2.0]]


def classifier(*, native, **options):
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.sx([0, 1])
    circuit.rz(x + Parameter("w"), 0)
    circuit.sx(0)
    (circuit.sx if native else circuit.h)(1)
    options |= {"noise_on": "calibration", "sampler": NoisySimulator(LINE), "shots": 8, "seed": 0}
    return SmoothedClassifier(
        circuit, input_params=[x], interpret=lambda b: b & 1, theta=[0], sigma=0.05, **options
    )


CALLS = {
    "journal": lambda clf, path: clf.certify(X, num_samples=20, journal=path).data.counts.tolist(),
    "checkpoint": lambda clf, path: clf.fit(
        X, [1, 0], iterations=1, checkpoint=path
    ).theta.tolist(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_refusal_names_the_classifier_that_resumes(call, tmp_path):
    whole = classifier(native=False, pass_manager=generate_preset_pass_manager(1, LINE))
    first = call(whole, tmp_path / "run")
    with pytest.raises(ValueError, match="differs in") as caught:
        call(classifier(native=False), tmp_path / "run")
    kept = re.search(r"load\('(.*)', sampler", str(caught.value))[1]
    assert (
        call(SmoothedClassifier.load(kept, sampler=NoisySimulator(LINE)), tmp_path / "run") == first
    )


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_run_that_kept_no_classifier_goes_on_where_it_began(call, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("qiskit_smoothcert._engines.select.placed", lambda copies, *_: copies)
        unmoved = classifier(native=True)
        first = call(unmoved, tmp_path / "run")
    for _ in range(2):
        assert (moved := classifier(native=True)).layouts != unmoved.layouts
        with pytest.warns(UserWarning, match="went on there") as caught:
            assert call(moved, tmp_path / "run") == first
    kept = str(caught[-1].message).rpartition("classifier in ")[2]
    assert SmoothedClassifier.load(kept, sampler=NoisySimulator(LINE)).layouts == unmoved.layouts


def test_an_old_journal_on_calibration_sites_keeps_its_votes(tmp_path):
    path = shutil.copy(Path(__file__).with_name("calibration-b92bb08.jsonl"), tmp_path)
    with pytest.warns(UserWarning, match="went on there"):
        assert CALLS["journal"](classifier(native=True), path) == [[0, 20], [19, 1]]
    assert not list(tmp_path.glob("*.restarted"))
