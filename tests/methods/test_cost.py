import numpy as np
import pytest
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy import stats

from qiskit_smoothcert import Certificates
from qiskit_smoothcert._methods.sampling import Draws
from tests.classifiers import assert_same, at_radius, rotation, threshold


@pytest.fixture(scope="module")
def on_device():
    return threshold(sampler=FakeManilaV2(), shots=10, draws_per_job=30)


def test_a_plan_counts_what_the_run_submits(on_device, tmp_path):
    X, journal = at_radius(15, -15), tmp_path / "j"
    plan = on_device.plan(X, num_samples=40)
    result = on_device.certify(X, num_samples=40, journal=journal)
    assert (plan.jobs, plan.executions) == (3, 800)
    assert journal.read_text().count('"kind": "done"') == 3
    assert plan.largest_radius == pytest.approx(result.data.radius.max())
    assert 6 < plan.seconds < 6.5


def test_a_plan_for_training_grows_with_the_iterations(on_device):
    short, long = (on_device.plan_fit(at_radius(1, 2), iterations=n) for n in (10, 30))
    assert long.executions == 3 * short.executions > 0
    assert long.largest_radius is None


def test_a_spent_budget_returns_whole_inputs_and_a_larger_one_goes_on(on_device, tmp_path):
    X, options = at_radius(15, -15), {"num_samples": 40, "journal": tmp_path / "j"}
    with pytest.raises(RuntimeError, match=r"budget of 1 QPU seconds.*see plan"):
        on_device.certify(X, budget=1, **options)
    with pytest.warns(UserWarning, match="larger budget"):
        partial = on_device.certify(X, budget=5, **options)
    assert partial.data.status.tolist() == ["certified", "undecided"]
    assert partial.data.num_samples.tolist() == [40, 0]
    partial.save(tmp_path / "c.json")
    assert_same(Certificates.load(tmp_path / "c.json"), partial)
    assert on_device.certify(X, budget=7, **options).data.status.tolist() == ["certified"] * 2


def test_predict_never_makes_up_a_label_when_the_budget_is_spent(on_device):
    with pytest.raises(RuntimeError, match="budget"):
        on_device.predict(at_radius(*[15] * 20), budget=3)


def test_a_simulator_has_no_budget_and_exact_votes_have_no_plan():
    with pytest.raises(ValueError, match="not a device"):
        rotation(1.0).certify(None, budget=10)
    with pytest.raises(ValueError, match="with_options"):
        rotation(1.0).plan(None)


def test_advice_is_near_the_best_split_in_closed_form():
    noise = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    p_one = np.sin((np.pi / 2 + 0.2 + 0.1 * noise) / 2) ** 2

    def radius(shots):
        draws = 200_000 // shots
        wins = (
            stats.binom.sf(shots // 2, shots, p_one) + stats.binom.pmf(shots / 2, shots, p_one) / 2
        )
        votes = wins.mean() * draws
        return stats.norm.ppf(stats.beta.ppf(0.001, votes, draws - votes + 1))

    advice = threshold().advise(at_radius(*[2] * 5), executions=1_000_000)
    assert advice.shots * advice.num_samples * 5 <= 1_000_000
    assert radius(advice.shots) > 0.95 * max(radius(2**power) for power in range(13))
    assert advice.mean_radius[advice.shots] == pytest.approx(radius(advice.shots), abs=0.08)
    with pytest.raises(ValueError, match="too few"):
        threshold().advise(at_radius(2), executions=5)


def test_a_budget_too_small_for_any_result_is_not_spent(on_device, tmp_path):
    with pytest.raises(RuntimeError, match="nothing was submitted"):
        on_device.certify(at_radius(15), num_samples=90, budget=5, journal=tmp_path / "j")
    assert not (tmp_path / "j").exists()


def test_a_rehearsal_draws_its_noise_once(on_device, monkeypatch):
    drawn, batch = [], Draws.batch
    monkeypatch.setattr(Draws, "batch", lambda *given: drawn.append(given) or batch(*given))
    on_device.certify(at_radius(15), num_samples=20)
    assert len(drawn) == 1
