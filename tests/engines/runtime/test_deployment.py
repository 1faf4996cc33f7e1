"""From a laptop's certificates to predictions through IBM's client, on Kingston's snapshot."""

import logging

import numpy as np
import pytest
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeKingston

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.devices import encoded_ansatz
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import Server
from tests.engines.runtime.snapshots import with_fractional_gates

X = np.array([[0.1, 0.0], [0.6, 0.2], [1.4, 0.1], [1.5, 0.0], [2.7, 0.1], [3.0, 0.3]])


@pytest.fixture
def server():
    device = with_fractional_gates(FakeKingston())
    with Server(device, SimulatorInParts(device.target)) as running:
        yield running


def test_certificates_from_a_laptop_hold_on_the_device_while_its_rates_do(server, caplog, tmp_path):
    backend = backend_at(server.server_port, server.device)
    circuit, readout = encoded_ansatz(2, reps=1)
    options = {"noise_on": "calibration", "shots": 63, "copies": 2, "seed": 0, "theta": [0.0] * 4}
    clf = SmoothedClassifier(circuit, **readout, **options, sampler=NoisySimulator(backend))
    result = clf.certify(X, tolerance="device", num_samples=3000)
    certified = result.data.status == "certified"
    assert certified.tolist() == [True, True, False, False, True, True]

    clf.save(tmp_path / "clf.json")
    device = SmoothedClassifier.load(tmp_path / "clf.json", sampler=backend)
    assert (result.applies_to(device).covered == certified).all()
    plan = device.plan(X[certified], predict=True)
    assert not server.jobs

    with caplog.at_level(logging.INFO, "qiskit_smoothcert"):
        labels = device.predict(X[certified], budget=30)
    assert (labels == result.data.label[certified]).all()
    assert len(server.jobs) == 1
    used = repr(plan).partition("stop after about ")[2].split()[0]
    assert f"predict used about {used} QPU s" in caplog.text

    decoupling = Sampler(backend, options={"dynamical_decoupling": {"enable": True}})
    assert "it has decoupling" in repr(result.applies_to(clf.with_options(sampler=decoupling)))
    with pytest.raises(ValueError, match=r"NoisySimulator\(backend\)"):
        device.certify(X, tolerance="device")

    # Nobody refreshes the backend, as in a service that keeps running.
    server.recalibrate(lambda name, _, value: 1.1 * value if name == "rzz" and value < 1 else value)
    assert result.applies_to(device).covered.any()
    server.recalibrate(lambda name, _, value: min(1, 30 * value) if name == "rzz" else value)
    later = result.applies_to(device)
    assert not later.covered.any()
    assert "today's allow a fault rate" in repr(later)


def test_a_devices_own_votes_apply_until_it_is_recalibrated():
    with Server() as server:
        circuit, readout = encoded_ansatz(2, reps=1)
        backend = backend_at(server.server_port)
        clf = SmoothedClassifier(circuit, **readout, theta=[0.0] * 4, sampler=backend, shots=15)
        result = clf.certify(X[:1], fault_rate=0.05, num_samples=40)
        assert result.applies_to(clf)
        server.recalibrate()
        assert "differs in the calibration" in repr(result.applies_to(clf))


def test_a_layout_that_went_stale_sends_no_job_but_keeps_its_finished_ones(server, journal):
    backend = backend_at(server.server_port, server.device)
    circuit, readout = encoded_ansatz(2, reps=1)
    options = {"noise_on": "calibration", "shots": 15, "theta": [0.0] * 4, "sampler": backend}
    clf = SmoothedClassifier(circuit, **readout, **options)
    first = clf.certify(X[:1], num_samples=30, journal=journal)
    own = set(clf.layouts[0])
    server.recalibrate(lambda name, on, value: 1 if name == "rzz" and set(on) == own else value)
    backend.refresh()
    kept = SmoothedClassifier.load(f"{journal}.classifier.json", sampler=backend)
    assert (
        kept.certify(X[:1], num_samples=30, journal=journal).data.counts == first.data.counts
    ).all()
    for each in (clf, kept):
        with pytest.raises((ValueError, RuntimeError), match="is stale"):
            each.predict(X[:1])
    assert len(server.jobs) == 1
