import json
import pickle
import re
from dataclasses import fields

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from qiskit_smoothcert.stats._procedure import Procedure
from qiskit_smoothcert.stats._stopping import Anytime, cached_stopping_rule
from tests.stats.exact import check_invariants

REQUESTS = [
    {},
    {"method": "randomized-clopper-pearson"},
    {"target_radius": 1},
    {"target_radius": 1, "queued": True},
    {"target_radius": 1, "method": "betting"},
    {"target_radius": 1, "method": "union-bound"},
    {"target_radius": 1, "method": "union-bound", "queued": True},
    {"method": "union-bound", "queued": True},
    {"precision": 0.5},
    {"rule": "mean"},
    {"rule": "mean", "target_radius": 1},
    {"rule": "mean", "precision": 0.5},
]
INPUTS = [[1, 0, 0], [0.02, 0.96, 0.02], [0.5, 0, 0.5], [0.1, 0.1, 0.8], [0.28, 0.27, 0.45]]


def choose(**request):
    return Procedure.choose(**{"num_classes": 3, "num_samples": 2_000, "alpha": 0.001, **request})


def run(procedure, probabilities, *, looks=None, uniforms=None):
    """Return the decision of simulated draws, whose scores are all on the class voted for."""
    rng, classes = np.random.default_rng(0), procedure.num_classes
    if uniforms is None:
        uniforms = np.full((len(probabilities), procedure.num_uniforms), 0.4)
    tracker = procedure.start(len(probabilities), uniforms)
    for draws in np.diff([0, *procedure.looks])[:looks]:
        if len(tracker.active):
            votes = [rng.choice(classes, draws, p=probabilities[i]) for i in tracker.active]
            tracker.observe([procedure.tally(v, np.eye(classes)[v], rng) for v in votes])
    decision = tracker.decision()
    check_invariants(procedure, decision)
    return decision


def test_defaults():
    def resolved(**request):
        procedure = choose(**request)
        return procedure.method, procedure.bound

    assert resolved() == ("clopper-pearson", "multiclass")
    assert resolved(num_classes=2) == ("clopper-pearson", "binary")
    assert resolved(target_radius=1) == ("spending", "binary")
    assert resolved(target_radius=1, bound="multiclass") == ("betting", "multiclass")
    assert resolved(precision=0.1) == resolved(rule="mean") == ("betting", "multiclass")
    assert choose(num_samples=2e3, num_classes=np.int64(3), alpha=np.float64(0.001)) == choose()


def test_a_thousand_unanimous_votes_give_a_finite_radius():
    procedure = choose(num_classes=2, num_samples=1_000)
    assert run(procedure, [[0, 1]]).radius[0] == procedure.largest_radius
    assert procedure.largest_radius == pytest.approx(ndtri(0.001 ** (1 / 999)))
    lucky = choose(num_classes=2, num_samples=1_000, method="randomized-clopper-pearson")
    assert 2.46 < run(lucky, [[0, 1]], uniforms=[[0.0]]).radius[0] < 2.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "clopper-pearson", "target_radius": 1}, "unsound"),
        ({"method": "randomized-clopper-pearson", "precision": 0.1}, "unsound"),
        ({"method": "spending"}, "needs target_radius"),
        ({"method": "spending", "precision": 0.1}, "needs target_radius"),
        ({"method": "spending", "target_radius": 1, "bound": "multiclass"}, "no multiclass"),
        ({"target_radius": 1, "precision": 0.1}, "leave one out"),
        ({"rule": "mean", "method": "clopper-pearson"}, "not mean scores"),
        ({"method": "wald"}, "method must be one of"),
        ({"bound": "both"}, "bound must be one of"),
        ({"rule": "median"}, "rule must be one of"),
        ({"alpha": 0.999}, "pass 0.001"),
        ({"alpha": 0}, "alpha must be"),
        ({"alpha": "0.1"}, "alpha must be a number"),
        ({"num_samples": 10.5}, "num_samples must be a whole"),
        ({"num_samples": 10**10}, "num_samples must be at most"),
        ({"num_samples": 10**9, "target_radius": 1}, "pass method='betting'"),
        ({"num_classes": 1}, "num_classes must be at least 2"),
        ({"target_radius": np.nan}, "target_radius must be"),
        ({"target_radius": -1}, "target_radius must be"),
        ({"target_radius": 7.99}, "lower target_radius"),
        ({"target_radius": 7, "method": "union-bound"}, "lower target_radius"),
        ({"target_radius": 7, "rule": "mean"}, "lower target_radius"),
        ({"precision": 0}, "precision must be"),
    ],
)
def test_bad_requests_are_refused_with_the_reason(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        choose(**options)


@pytest.mark.parametrize("options", REQUESTS, ids=str)
def test_too_few_draws_are_refused_with_the_least_that_suffice(options):
    with pytest.raises(ValueError, match="even if all draws agree") as caught:
        choose(num_samples=5, **options)
    least = int(re.search(r"pass num_samples=(\d+)", str(caught.value))[1])
    with pytest.raises(ValueError, match=f"pass num_samples={least} "):
        choose(num_samples=least - 1, **options)
    for draws in (least, least + 1):
        procedure = choose(num_samples=draws, **options)
        luckiest = np.zeros((1, procedure.num_uniforms))
        assert run(procedure, [[0, 0, 1]], uniforms=luckiest).status[0] == "certified"


@pytest.mark.parametrize("options", REQUESTS, ids=str)
def test_saved_tallies_replay_to_the_same_outcome(options):
    procedure = choose(**options)
    loaded = Procedure.from_dict(json.loads(json.dumps(procedure.to_dict())))
    assert loaded == procedure == pickle.loads(pickle.dumps(procedure))
    for looks in (0, 3, None):
        decision = run(procedure, INPUTS, looks=looks)
        saved = json.loads(json.dumps([rows.tolist() for rows in decision.tallies]))
        again = loaded.replay(saved, [[0.4] * loaded.num_uniforms] * len(INPUTS))
        for field in fields(decision):
            np.testing.assert_equal(getattr(again, field.name), getattr(decision, field.name))
    assert (decision.counts.sum(axis=1) == decision.num_samples).all()
    assert decision.label[[0, 1, 3]].tolist() == [0, 1, 2]
    assert decision.status[:2].tolist() == ["certified"] * 2
    assert decision.status[2] == ("refuted" if procedure.target_radius else "undecided")
    alone = loaded.replay(saved[1:2], [[0.4] * loaded.num_uniforms])
    assert alone.radius[0] == pytest.approx(decision.radius[1], rel=1e-12)


@pytest.mark.parametrize("options", REQUESTS, ids=str)
def test_no_looks_and_no_inputs(options):
    decision = run(choose(**options), INPUTS, looks=0)
    assert decision.abstained.all()
    assert set(decision.status) == {"undecided"}
    assert not decision.num_samples.any()
    assert run(choose(**options), []).tallies == ()


@pytest.mark.parametrize("method", ["spending", "betting", "union-bound"])
def test_a_queue_gets_few_looks_and_none_in_vain(method):
    procedure = choose(target_radius=1, method=method, queued=True)
    assert [2 * look for look in procedure.looks[:-2]] == list(procedure.looks[1:-1])
    decision = run(procedure, [[1, 0, 0]])
    assert (decision.status[0], decision.num_samples[0]) == ("certified", procedure.looks[0])


@pytest.mark.parametrize("method", ["betting", "union-bound"])
def test_thresholds_agree_with_solving_the_bounds(method):
    stopping_rule = cached_stopping_rule(
        choose(num_classes=2, num_samples=150, target_radius=0.7, method=method)
    )
    look = np.repeat(np.arange(len(stopping_rule.looks)), stopping_rule.looks + 1)
    first = np.concatenate([np.arange(total + 1) for total in stopping_rule.looks])
    totals = np.stack([first, stopping_rule.looks[look] - first], axis=1)
    assert (stopping_rule.stops(look, totals) == Anytime.stops(stopping_rule, look, totals)).all()


def test_precision_is_met_and_unanimous_votes_stop_near_the_largest_radius():
    procedure = choose(num_classes=2, num_samples=100_000, precision=0.3)
    decision = run(procedure, [[ndtr(1), ndtr(-1)], [0.5, 0.5], [1, 0]])
    assert (decision.num_samples < 50_000).all()
    assert 0.7 < decision.radius[0] <= 1
    assert decision.radius[1] == 0
    assert decision.radius[2] > procedure.largest_radius - 0.3


def test_prediction_stops_early_and_finds_a_minority_winner():
    decision = run(Procedure.for_prediction(num_classes=3, num_samples=9_000, alpha=0.001), INPUTS)
    assert decision.abstained.tolist() == [False, False, True, False, False]
    assert decision.label[4] == 2
    assert decision.num_samples[0] == 15
    assert decision.num_samples[4] < 2_000


@pytest.mark.parametrize("rule", ["votes", "mean"])
def test_prediction_with_one_draw_abstains(rule):
    procedure = Procedure.for_prediction(num_classes=3, num_samples=1, alpha=0.001, rule=rule)
    decision = run(procedure, [[0, 1, 0]])
    assert (decision.label[0], decision.abstained[0]) == (1, True)


def test_votes_for_nobody_count_as_draws():
    procedure = choose(num_classes=2, num_samples=1_000, exhaustive=False)
    assert procedure.tally(np.array([-1, 1, 1, -1]), None, None).tolist() == [0, 2]
    assert procedure.replay([[[400, 0]], [[0, 0]]]).abstained.all()


def test_the_averaging_rule_follows_the_scores_not_the_votes():
    procedure, rng = choose(num_classes=2, rule="mean"), np.random.default_rng(0)
    tracker = procedure.start(1)
    for draws in np.diff([0, *procedure.looks]):
        scores = np.where(rng.random((draws, 1)) < 0.7, [0.51, 0.49], [0.01, 0.99])
        tracker.observe([procedure.tally(scores.argmax(axis=1), scores, rng)])
    decision = tracker.decision()
    assert (decision.counts.argmax(), decision.label[0]) == (0, 1)
    assert 0.6 < decision.p_top_lower[0] < 0.64


def test_rounding_scores_keeps_their_mean():
    procedure, scores = choose(rule="mean"), np.tile([0.003, 0.49, 0.507], (100_000, 1))
    tally = procedure.tally(scores.argmax(axis=1), scores, np.random.default_rng(0))
    means = tally[:, 1:] @ np.linspace(0, 1, procedure.grid + 1) / len(scores)
    np.testing.assert_allclose(means, scores[0], atol=2e-4)


@pytest.mark.parametrize("scores", [[-0.5, 0.5, 0.5], [0.9, 0.9, 0], [np.nan, 0, 0]])
def test_the_averaging_rule_needs_probabilities(scores):
    with pytest.raises(ValueError, match="needs class probabilities"):
        choose(rule="mean").tally(np.array([0]), np.array([scores]), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("tallies", "message"),
    [
        ([[2_001, -1, 0]], "negative"),
        ([[2_000, 1, 0]], "more votes"),
        ([[1_999, 0, 0]], "fewer votes"),
        ([[2**62, 2**62, 2**62]], "larger"),
        ([[2_000, 0, 0]] * 2, "had stopped at look 1"),
        ([[2_000, 0]], "shape"),
        ([[2_000, 0, 0], [1]], "different lengths"),
        ([[1_999.5, 0.5, 0]], "integers"),
        ([[10**30, 0, 0]], "integers"),
        (None, "integers"),
    ],
)
def test_replay_names_the_input_with_impossible_tallies(tallies, message):
    with pytest.raises(ValueError, match=f"input 1: .*{message}"):
        choose().replay([[[2_000, 0, 0]], tallies])


def test_replay_refuses_looks_after_a_decision():
    procedure = choose(target_radius=1, queued=True)
    rows = [[draws, 0, 0] for draws in np.diff([0, *procedure.looks[:2]])]
    with pytest.raises(ValueError, match="input 1: it had stopped at look 1, but has 2"):
        procedure.replay([rows[:1], rows])


def test_replay_refuses_impossible_scores_and_uniforms():
    procedure = choose(rule="mean")
    rows = run(procedure, [[1, 0, 0]], looks=1).tallies[0]
    with pytest.raises(ValueError, match=r"input 0: .*sum to more than 1"):
        procedure.replay([np.concatenate([rows[..., :1], rows[:, [0, 0, 0], 1:]], axis=2)])
    rows[0, 1, 5] += 1
    with pytest.raises(ValueError, match=r"input 0: .*number of scores"):
        procedure.replay([rows])
    randomized = choose(method="randomized-clopper-pearson")
    with pytest.raises(ValueError, match="input 0: uniforms"):
        randomized.replay([[[2_000, 0, 0]]], [[np.nan]])
    with pytest.raises(ValueError, match="uniforms must have shape"):
        randomized.replay([[[2_000, 0, 0]]], [])


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"looks": [1_000, 2_000]}, "one look only"),
        ({}, {"predicting": True}, "unsound"),
        ({}, {"looks": [1_000]}, "must end at"),
        ({}, {"looks": None}, "invalid"),
        ({}, {"alpha": "small"}, "alpha must be a number"),
        ({}, {"alpha": 10**400}, "invalid"),
        ({}, {"exhaustive": "no"}, "True or False"),
        ({}, {"num_classes": 10**12}, "at most"),
        ({}, {"surprise": 1}, "unknown entries"),
        ({}, {"grid": 4}, "only rule='mean'"),
        ({"method": "betting"}, {"looks": list(range(1, 2_001))}, "1 to 256 looks"),
        ({"method": "betting"}, {"looks": [9, 9, 2_000]}, "must increase"),
        ({"method": "union-bound"}, {"looks": [9, 2_000]}, "shares must have 2"),
        ({"method": "union-bound"}, {"looks": [9, 2_000], "shares": [1, 1]}, "sum to at most 1"),
        ({"target_radius": 1}, {"looks": [9, 2_000], "shares": [2, -1]}, "each share"),
        ({"target_radius": 1}, {"give_up_below": None}, "give_up_below"),
        ({"rule": "mean"}, {"grid": 10**9}, "grid must be at most"),
    ],
)
def test_an_unsound_or_absurd_saved_procedure_is_refused(options, change, message):
    with pytest.raises(ValueError, match=message):
        Procedure.from_dict({**choose(**options).to_dict(), **change})
