"""Copies side by side: their layouts, the deal of draws, and the bounds that rest on that deal."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BackendSamplerV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2
from scipy import stats

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._engines.base import Batch, LocalEngine, Scores
from qiskit_smoothcert._engines.device.copies import count_rows, deal, most_draws
from qiskit_smoothcert._methods import sampling
from qiskit_smoothcert._results.verification import verify
from tests.devices import encoded_ansatz

FLIPS = {0: 0.0, 2: 0.1, 4: 0.2, 6: 0.45}


def threshold(**options):
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + Parameter("w"), 0)
    return SmoothedClassifier(circuit, input_params=[x], **{"theta": [0], "seed": 0} | options)


def unequal_line(flips=FLIPS):
    """Seven qubits in a line, whose only error is in the readout; the odd ones are the worst."""
    backend = GenericBackendV2(7, coupling_map=CouplingMap.from_line(7), seed=0)
    for name in ("sx", "x", "id", "measure"):
        for qubit in range(7):
            error = flips.get(qubit, 0.49) if name == "measure" else 0.0
            properties = InstructionProperties(1e-12, error)
            backend.target.update_instruction_properties(name, (qubit,), properties)
    return backend


def outline(repeats, seed, apart):
    nothing = np.empty((len(repeats), 0))
    return Batch(nothing, None, np.array(repeats), nothing, nothing, seed, "", apart=apart)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(2, 9), st.booleans())
def test_every_draw_has_a_place_of_its_own_in_the_fewest_rows(repeats, copies, apart):
    batch = outline(repeats, sum(repeats), apart)
    row, copy = deal(batch, copies)
    assert len(set(zip(row, copy, strict=True))) == sum(repeats)
    fewest = max(np.bincount(copy).max(), max(repeats) * apart)
    assert row.max() + 1 == count_rows(batch, copies) == fewest
    if apart:
        owners = np.repeat(range(len(repeats)), repeats)
        assert len(set(zip(row, owners, strict=True))) == sum(repeats)


def test_the_deal_is_the_one_that_journals_were_written_with():
    row, copy = deal(outline([3, 4, 3], 7, apart=True), 3)
    assert (row.tolist(), copy.tolist()) == (
        [0, 1, 2, 0, 2, 3, 1, 2, 3, 4],
        [1, 0, 2, 0, 0, 0, 2, 1, 1, 0],
    )


def test_each_draw_picks_its_copy_whatever_the_last_one_picked():
    _, copy = deal(outline([20_000], 0, apart=False), 5)
    assert stats.chisquare(np.bincount(5 * copy[::2] + copy[1::2])).pvalue > 0.001


@pytest.mark.parametrize("rows", [1, 5, 64, 4096])
def test_a_full_job_stays_within_its_rows(rows):
    draws = most_draws(rows, 18)
    assert rows <= draws <= 18 * rows
    assert np.random.default_rng(0).multinomial(draws, [1 / 18] * 18, 10_000).max() <= rows


class RowsThatErrTogether(LocalEngine):
    """Each copy votes for class 0 with its own chance, and a tenth of the rows flip as a whole."""

    chances = np.array([1, 1, 1, 1, 1, 1, 0.99, 0.7])
    overall = 0.9 * chances.mean() + 0.1 * (1 - chances.mean())

    def __init__(self, info):
        layouts = tuple((qubit,) for qubit in range(len(self.chances)))
        self.info = replace(info, exact=False, queued=True, threaded=False, layouts=layouts)

    def settings(self):
        return {}

    def capacity(self, states):
        return 1000, 1000

    def score(self, batch, advance=None):
        (row, copy), rng = deal(batch, len(self.chances)), np.random.default_rng(batch.seed)
        flipped = (rng.random(row.max() + 1) < 0.1)[row]
        return Scores(np.eye(2)[((rng.random(len(row)) > self.chances[copy]) ^ flipped) * 1])


def false_share(**options):
    classifier, found = threshold(), []
    engine = RowsThatErrTogether(classifier._runner.engine.info)
    classifier._runner = replace(classifier._runner, engine=engine, first_copy=engine, shots=1)
    for call in range(100):
        X = call + np.arange(8) / 8
        data = classifier.certify(X, num_samples=240, alpha=0.05, **options).data
        found.append(
            (data.radius > stats.norm.ppf(engine.overall)) | (data.radius * data.label > 0)
        )
    return np.mean(found)


MOST_FALSE = stats.binom.isf(0.001, 800, 0.05) / 800
JUST_TOO_FAR = stats.norm.ppf(RowsThatErrTogether.overall) + 1e-6


@pytest.mark.parametrize(
    "options",
    [{}, {"target_radius": JUST_TOO_FAR}, {"target_radius": JUST_TOO_FAR, "method": "betting"}],
)
def test_unequal_copies_and_rows_that_err_together_keep_alpha(options):
    assert false_share(**options) <= MOST_FALSE


def test_they_would_not_if_an_inputs_draws_shared_rows(monkeypatch):
    draws = sampling.Draws
    monkeypatch.setattr(sampling, "Draws", lambda **given: draws(**given | {"apart": False}))
    assert false_share() > MOST_FALSE


@pytest.mark.parametrize("simulator", [NoisySimulator, lambda backend: backend])
def test_votes_follow_the_mean_of_the_copies_noise(simulator):
    classifier = threshold(sampler=simulator(unequal_line()), copies=4, shots=1)
    assert classifier.layouts == [[0], [2], [4], [6]]
    result = classifier.certify([0, np.pi, 0.01, 3.14], num_samples=1500)
    right = result.data.counts[range(4), [0, 1, 0, 1]] / 1500
    ideal = (1 + np.exp(-(0.1**2) / 2)) / 2
    flip = np.mean([*FLIPS.values()])
    np.testing.assert_allclose(right, ideal * (1 - flip) + (1 - ideal) * flip, atol=0.03)
    assert not any("err together" in note for note in result.metadata["notes"])
    assert classifier.probabilities([0, np.pi]).round(6).tolist() == [[1, 0], [0, 1]]


def test_too_few_inputs_share_rows_and_the_certificate_says_so():
    classifier = threshold(sampler=NoisySimulator(unequal_line()), copies=4, shots=8)
    assert "never err together" in repr(classifier.certify([0.0], num_samples=100))
    assert "never err together" in repr(classifier.plan([0.0]))
    alone = classifier.with_options(copies=1)
    for X in [0.0], np.arange(12):
        gain = alone.plan(X).executions / classifier.plan(X).executions
        assert 3.8 < gain <= 4


def test_copies_train_and_predict():
    classifier = threshold(sampler=NoisySimulator(unequal_line()), copies=2, shots=15, theta=[1.5])
    X, y = [0.5, 1.0, 2.1, 2.6], [0, 0, 1, 1]
    assert classifier.fit(X, y, iterations=60).predict(X).tolist() == y
    assert (
        classifier.plan_fit(X).executions < classifier.with_options(copies=1).plan_fit(X).executions
    )


def test_layouts_on_a_heron_are_many_and_never_touch():
    circuit, readout = encoded_ansatz()
    backend = FakeFez()
    layouts = SmoothedClassifier(circuit, sampler=backend, copies="auto", **readout).layouts
    assert len(layouts) >= 15
    owner = {qubit: number for number, layout in enumerate(layouts) for qubit in layout}
    assert len(owner) == 4 * len(layouts)
    for a, b in backend.coupling_map:
        assert a not in owner or b not in owner or owner[a] == owner[b]
    for layout in layouts:
        links = pairwise(layout)
        assert all(backend.target["cz"][link].error < 0.05 for link in links)


def test_auto_leaves_out_far_worse_qubits():
    assert threshold(sampler=unequal_line({0: 0.01, 4: 0.02}), copies="auto").layouts == [[0], [4]]


def test_layouts_are_saved_and_outlast_a_new_calibration(tmp_path):
    classifier = threshold(sampler=unequal_line(), copies=2, shots=4)
    classifier.save(path := tmp_path / "model.json")
    recalibrated = unequal_line({1: 0.0, 5: 0.01})
    loaded = SmoothedClassifier.load(path)
    assert loaded.layouts == []
    for kept in (
        loaded.with_options(sampler=recalibrated),
        SmoothedClassifier.load(path, sampler=recalibrated),
    ):
        assert kept.layouts == [[0], [2]]
    assert kept.with_options(copies=2).layouts == [[1], [5]]
    assert len(kept.with_options(sampler=FakeGuadalupeV2()).layouts) == 2

    kept.certify([0, 1], num_samples=20).save(tmp_path / "result.json")
    assert Certificates.load(tmp_path / "result.json").metadata["layouts"] == [[0], [2]]


def test_saved_layouts_that_now_touch_are_refused():
    classifier = threshold(sampler=unequal_line(), copies=2)
    rewired = GenericBackendV2(7, coupling_map=[[0, 2], [2, 1], [1, 3], [3, 4], [4, 5], [5, 6]])
    with pytest.raises(ValueError, match=r"no longer fit: \[2\] touches another copy"):
        classifier.with_options(sampler=rewired)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"copies": 2}, "need a device"),
        ({"copies": "many"}, 'whole number or "auto"'),
        ({"copies": 0}, "copies"),
        ({"copies": 5, "sampler": unequal_line()}, "has room for 4"),
        ({"copies": 2, "sampler": GenericBackendV2(4, seed=0)}, "has room for 1"),
        ({"copies": 2, "sampler": BackendSamplerV2(backend=unequal_line())}, "none of them"),
    ],
)
def test_copies_that_cannot_run_are_refused(options, named):
    with pytest.raises(ValueError, match=named):
        threshold(**options)


def test_states_and_control_flow_are_refused():
    circuit = QuantumCircuit(1, 1)
    circuit.ry(Parameter("w"), 0)
    classifier = SmoothedClassifier(circuit, theta=[0], sampler=unequal_line(), copies=2)
    with pytest.raises(ValueError, match="each input state needs a circuit"):
        classifier.certify([[0, 1]])
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(0)
    backend = GenericBackendV2(4, coupling_map=CouplingMap.from_line(4), control_flow=True)
    with pytest.raises(ValueError, match="control flow"):
        SmoothedClassifier(circuit, sampler=backend, copies=2)


def test_a_coupler_that_is_out_of_order_still_keeps_copies_apart():
    """IBM's client leaves its gates out of the target, and the configuration still lists it."""
    backend = GenericBackendV2(4, coupling_map=[[0, 1], [2, 3]], seed=0)
    backend.configuration = lambda: SimpleNamespace(coupling_map=[[0, 1], [1, 2], [2, 3]])
    (circuit := QuantumCircuit(2)).ry(Parameter("w"), 0)
    circuit.cx(0, 1)
    for sampler in (backend, NoisySimulator(backend)):
        with pytest.raises(ValueError, match="has room for 1"):
            SmoothedClassifier(circuit, sampler=sampler, copies=2)


def test_a_prediction_never_has_two_draws_of_an_input_in_one_row(monkeypatch):
    classifier, rows = threshold(sampler=NoisySimulator(unequal_line()), copies=4, shots=8), []
    score = classifier._runner.engine.score

    def watched(batch, advance):
        rows.append(deal(batch, 4)[0].tolist())
        return score(batch, advance)

    monkeypatch.setattr(classifier._runner.engine, "score", watched)
    assert classifier.predict([0.0]).tolist() == [0]
    assert {len(own) - len(set(own)) for own in rows} == {0}


def test_certificates_verify_only_against_their_own_layouts(tmp_path):
    classifier = threshold(sampler=NoisySimulator(unequal_line()), copies=2, shots=4)
    classifier.certify([0, 1], num_samples=20).save(result := tmp_path / "result.json")
    classifier.save(model := tmp_path / "model.json")
    assert "They have the circuit" in verify(result, model, None)
    for copies in (1, 3):
        classifier.with_options(copies=copies).save(model)
        with pytest.raises(ValueError, match="layouts: "):
            verify(result, model, None)


def test_layouts_that_wait_for_a_device_are_not_claimed():
    classifier = threshold(sampler=unequal_line(), copies=2).with_options(sampler=None)
    assert classifier.certify_bare([0.0]).metadata["notes"] == []
