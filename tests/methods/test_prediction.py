"""By default, an unclear input draws on wherever that costs next to nothing."""

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import NoisySimulator
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._methods.certify import default_draws
from qiskit_smoothcert._model.pubs import InputTable
from qiskit_smoothcert.integrations import SklearnClassifier
from tests.classifiers import at_radius, threshold

NEAR = at_radius(*np.linspace(0.03, 0.04, 15), *np.linspace(-0.04, -0.03, 15))
"""As near to the boundary as a default certificate's edge is. 1000 draws miss one in five."""
TRUTH = [1] * 15 + [0] * 15


@pytest.fixture
def draws(monkeypatch):
    taken, score = [], StatevectorEngine.score

    def counting(engine, batch, *advance):
        taken.append(batch.repeats.sum())
        return score(engine, batch, *advance)

    monkeypatch.setattr(StatevectorEngine, "score", counting)
    return taken


@pytest.mark.filterwarnings("error")
def test_unclear_inputs_draw_on():
    assert threshold().predict(NEAR).tolist() == TRUTH


def test_a_given_cap_holds_and_clear_inputs_draw_no_more(draws):
    _, abstained = threshold().predict(NEAR, num_samples=1000, return_abstained=True)
    assert abstained.all()
    assert sum(draws) == 30_000
    draws.clear()
    threshold().predict(at_radius(9))
    assert sum(draws) < 20


def test_slow_engines_and_rehearsals_of_a_budget_draw_no_more():
    def cap(sampler, budget=None):
        classifier = threshold(sampler=sampler)
        table = InputTable.of(classifier._model, [classifier._pub(NEAR)])
        return default_draws(classifier._runner, table, classifier._controls(budget))

    noisy = NoisySimulator(FakeManilaV2())
    assert cap(noisy) == 100_000
    assert cap(noisy, budget=30) == cap(StatevectorSampler()) == cap(FakeManilaV2()) == 1000


@pytest.mark.parametrize("begun_with", [1000, None])
def test_a_journal_resumes_with_its_own_default(tmp_path, draws, begun_with):
    options = {"journal": tmp_path / "run", "return_abstained": True}
    first = threshold().predict(NEAR[:2], num_samples=begun_with, **options)
    draws.clear()
    np.testing.assert_array_equal(threshold().predict(NEAR[:2], **options), first)
    assert not draws
    with pytest.raises(ValueError, match="differs in num_samples"):
        threshold().predict(NEAR[:2], num_samples=500, **options)


def test_scikit_learns_predictions_draw_on_too(draws):
    model = SklearnClassifier(threshold(), iterations=1).fit(at_radius(-9, 9), [0, 1])
    model.classifier_ = threshold()
    assert model.predict(NEAR).tolist() == TRUTH
    draws.clear()
    model.predict(at_radius(9))
    model.set_params(num_samples=300).predict(NEAR[:1])
    assert sum(draws) == 1300
