"""Stored files of format version 3 open and verify. `test_half_done` resumes its runs."""

import json

import numpy as np

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._results.verification import verify
from tests.devices import rated_line
from tests.storage.stored import STORED

CLASSIFIER, CERTIFICATES = STORED / "classifier-v3.json", STORED / "certificates-v3.json"


def device(worse=1.0):
    return rated_line(5, rzz=worse * np.array([4e-3, 4e-3, 4e-3, 1e-3]))


def test_the_files_have_version_3():
    runs = STORED / "half-done-version-3"
    for path in (CLASSIFIER, CERTIFICATES, *runs.glob("*/run.journal"), *runs.glob("*/fit.json")):
        assert json.JSONDecoder().raw_decode(path.read_text())[0]["version"] == 3


def test_certificates_for_a_device_verify_and_keep_their_rates():
    assert "2 certified" in verify(str(CERTIFICATES), str(CLASSIFIER), None)
    stored = Certificates.load(CERTIFICATES)
    assert stored.covers_error("device").covered.tolist() == [True, False, True]
    ceilings = np.array(stored.metadata["device"]["ceilings"])
    np.testing.assert_allclose(ceilings.max(), 2 * np.sqrt(-np.log(1 - 1.25e-3)))


def test_a_single_layout_is_kept_and_the_certificates_still_apply_to_it():
    stored = Certificates.load(CERTIFICATES)
    for sampler in (device(), NoisySimulator(device())):
        loaded = SmoothedClassifier.load(CLASSIFIER, sampler=sampler)
        assert set(loaded.layouts[0]) == {3, 4}
        assert stored.applies_to(loaded).covered.tolist() == [True, False, True]
    assert not stored.applies_to(loaded.with_options(sampler=device(20))).covered.any()
