"""The mean draws that each method takes to decide a probability of 0.91, by exact recursion.

Run ``python -m benchmarks.mean_draws``. It exits with 1 if a row misses its expected value
by over 5%, or if the default saves under 20% against betting. It also measures CPU time.
"""

import math
import sys
import time

import numpy as np
from scipy.special import betaln, ndtri
from scipy.stats import binom

from qiskit_smoothcert.stats import _sequential
from qiskit_smoothcert.stats._procedure import Procedure
from qiskit_smoothcert.stats._stopping import cached_stopping_rule, union_schedule

from ._sizes import SMOKE, size

P0 = 0.91
ALPHA = 0.001
CAP = size(131_100, smoke=400)
GRID = np.linspace(0, 1, 51)
SHOWN = [40, 45, 46]  # The places of 0.8, 0.9 and 0.92 in the grid.
EXPECTED = {
    "Staged baseline": (659, 64_173, 58_218, 734, 2_846),
    "Union bound, tuned": (200, 21_326, 19_979, 200, 973),
    "Betting": (165, 19_416, 18_053, 150, 871),
    "Exact spending": (165, 13_872, 13_041, 140, 652),
    "Exact spending, giving up": (111, 5_018, 13_023, 140, 447),
    "Likelihood ratio that knows q": (127, 11_747, 10_937, 113, 542),
}


def walk(q, looks, yes, no, *, mirrored=False):
    """Return the mean draws and the probability of certifying, for a class of probability q.

    It stops at a count of at least `yes` or at most `no`. With `mirrored` these apply to the
    larger of the count and the rest.
    """
    mass = np.ones(1)
    least = 0
    mean = 0.0
    certified = 0.0
    steps = {}
    for look, (total, draws) in enumerate(zip(looks, np.diff([0, *looks]).tolist(), strict=True)):
        alive = mass.sum()
        if alive < 1e-9:
            break
        mean += alive * draws
        if draws not in steps:
            pmf = binom.pmf(np.arange(draws + 1), draws, q)
            kept = np.flatnonzero(pmf > 1e-18)
            steps[draws] = pmf[kept[0] : kept[-1] + 1], kept[0]
        mass = np.convolve(mass, steps[draws][0])
        least = least + steps[draws][1]
        counts = np.arange(least, least + len(mass))
        if mirrored:
            counts = np.maximum(counts, total - counts)
        certified += mass[counts >= yes[look]].sum()
        mass[(counts >= yes[look]) | (counts <= no[look])] = 0
        kept = np.flatnonzero(mass > 1e-18)
        if not len(kept):
            break
        mass = mass[kept[0] : kept[-1] + 1]
        least = least + kept[0]
    return mean, certified


def tail_test(looks, levels):
    """Return the thresholds of Clopper-Pearson at each look, with `levels` on each side."""
    return binom.isf(levels, looks, P0) + 1, binom.ppf(levels, looks, P0) - 1


def betting_every_draw():
    """Walk the betting sequence's thresholds, which never fall as the draws grow."""
    looks = np.arange(1, CAP + 1)

    def wealthy(heads, total):
        mixture = betaln(heads + 0.5, total - heads + 0.5) - math.log(math.pi)
        null = heads * math.log(P0) + (total - heads) * math.log(1 - P0)
        return mixture - null >= -math.log(ALPHA)

    yes = []
    no = []
    high = 0
    low = -1
    for total in looks.tolist():
        while high <= total and not (high > P0 * total and wealthy(high, total)):
            high += 1
        while low + 1 < P0 * total and wealthy(low + 1, total):
            low += 1
        yes.append(high)
        no.append(low)
    return looks, yes, no


def likelihood_ratio(q):
    """The mean draws of a test of q against 0.91 that looks after every draw."""
    looks = np.arange(1, CAP + 1)
    q = min(max(q, 1e-12), 1 - 1e-12)
    head = math.log(q / P0)
    tail = math.log((1 - q) / (1 - P0))
    crossing = (-math.log(ALPHA) - looks * tail) / (head - tail)
    if q > P0:
        return walk(q, looks, np.ceil(crossing), 0 * looks - 1)[0]
    return walk(q, looks, looks + 1, np.floor(crossing))[0]


def known_class_methods():
    staged = np.array([*size([100, 1_100, 11_100], smoke=[50, 100, 200]), CAP])
    staged_yes, staged_no = tail_test(staged, ALPHA / 4)
    tuned, shares = map(np.array, union_schedule(CAP, basic=False))
    # With the class known only one side can err, so each side gets the whole level.
    tuned_yes, tuned_no = tail_test(tuned, ALPHA * shares)
    betting = betting_every_draw()
    looks = [4]
    while looks[-1] < CAP:
        looks.append(min(CAP, math.ceil(looks[-1] * 1.05)))
    shares = _sequential.shares_for(looks)
    yes = _sequential.upper_thresholds(looks, shares, P0, ALPHA)
    no = _sequential.lower_thresholds(looks, shares, P0, ALPHA)
    hopeless = _sequential.lower_thresholds(
        looks, shares, P0 + 5 * math.sqrt(P0 * (1 - P0) / CAP), 0.01
    )
    return {
        "Staged baseline": lambda q: walk(q, staged, staged_yes, staged_no)[0],
        "Union bound, tuned": lambda q: walk(q, tuned, tuned_yes, tuned_no)[0],
        "Betting": lambda q: walk(q, *betting)[0],
        "Exact spending": lambda q: walk(q, looks, yes, no)[0],
        "Exact spending, giving up": lambda q: walk(q, looks, yes, hopeless)[0],
        "Likelihood ratio that knows q": likelihood_ratio,
    }


def row(name, mean_draws):
    """Print and return the mean draws at four values of q and over the grid."""
    means = np.array([mean_draws(q) for q in GRID])
    values = [*means[SHOWN], mean_draws(0.99), means.mean()]
    print(f"{name:44}" + "".join(f"{value:9,.0f}" for value in values), flush=True)
    return np.array(values)


def thresholds(num_classes, **options):
    """Return the looks and thresholds that `certify` uses."""
    procedure = Procedure.choose(
        num_classes=num_classes, num_samples=CAP, alpha=ALPHA, target_radius=ndtri(P0), **options
    )
    stopping_rule = cached_stopping_rule(procedure)
    return procedure.looks, stopping_rule.certify_at, stopping_rule.quit_at


def procedure_row(name, num_classes, *, mirrored=False, **options):
    test = thresholds(num_classes, **options)
    return row(name, lambda q: walk(q, *test, mirrored=mirrored)[0])[-1]


def simulated_four_classes():
    """The grid's mean through the tracker itself, with the other three classes equally likely."""
    procedure = Procedure.choose(
        num_classes=4, num_samples=CAP, alpha=ALPHA, target_radius=ndtri(P0)
    )
    q = np.repeat(GRID, size(2_000, smoke=10))[:, None]
    draws = decide(procedure, np.hstack([q, *[(1 - q) / 3] * 3]))[0].num_samples.reshape(51, -1)
    return draws.mean(), math.sqrt(draws.var(axis=1).sum() / draws.shape[1]) / 51


def decide(procedure, probabilities):
    """Return the decision for simulated votes, and the CPU seconds that the statistics took."""
    rng = np.random.default_rng(0)
    seconds = 0.0
    tracker = procedure.start(len(probabilities))
    for draws in np.diff([0, *procedure.looks]):
        if len(tracker.active):
            if procedure.rule == "mean":
                scores = (
                    rng.multinomial(100, p, draws) / 100 for p in probabilities[tracker.active]
                )
                tallies = [procedure.tally(rows.argmax(axis=1), rows, rng) for rows in scores]
            else:
                tallies = rng.multinomial(draws, probabilities[tracker.active])
            start = time.process_time()
            tracker.observe(tallies)
            seconds += time.process_time() - start
    start = time.process_time()
    return tracker.decision(), seconds + time.process_time() - start


def report_cost():
    print("\nCPU seconds for 1,000 inputs of 4 classes, tables included")
    probabilities = np.random.default_rng(1).dirichlet([0.3] * 4, size(1_000, smoke=5))
    for options in [
        {"num_samples": 10**5},
        {"num_samples": 10**5, "target_radius": 1},
        {"num_samples": 10**5, "target_radius": 1, "method": "betting"},
        {"num_samples": 10**5, "target_radius": 1, "method": "union-bound"},
        {"num_samples": 10**5, "precision": 0.1},
        {"num_samples": 10**5, "target_radius": 1, "rule": "mean"},
        {"num_samples": 10**7, "target_radius": 1},
        {"num_samples": 10**8, "target_radius": 0.01},
    ]:
        options["num_samples"] = size(options["num_samples"], smoke=CAP)
        start = time.process_time()
        procedure = Procedure.choose(num_classes=4, alpha=ALPHA, **options)
        seconds = time.process_time() - start + decide(procedure, probabilities)[1]
        print(f"{seconds:7.3f}  {options}")


def main():
    print(f"{'q':44}" + "".join(f"{name:>9}" for name in ("0.8", "0.9", "0.92", "0.99", "grid")))
    known = {name: row(name, method) for name, method in known_class_methods().items()}
    worst = max(np.abs(known[name] / EXPECTED[name] - 1).max() for name in known)
    print(f"Largest departure from the expected values: {worst:.1%}")

    print("\nThe thresholds of certify, on the class of probability q")
    defaults = [procedure_row(f"Default, {classes} classes", classes) for classes in (2, 4)]
    procedure_row("Default, queued", 2, queued=True)
    procedure_row("method='betting', 2 classes", 2, method="betting")
    procedure_row("method='union-bound', 2 classes", 2, method="union-bound")
    mean, error = simulated_four_classes()
    print(f"Default, 4 classes, any may win (simulated): {mean:.0f} +- {error:.0f}")

    print("\nTwo classes of probability q and 1 - q, either of which may be certified")
    either = procedure_row("Default", 2, mirrored=True)
    betting = betting_every_draw()
    rival = row("Betting", lambda q: walk(q, *betting, mirrored=True)[0])[-1]
    saving = min(1 - max(*defaults, mean) / known["Betting"][-1], 1 - either / rival)
    print(f"The default saves at least {saving:.0%} against betting")

    looks, yes, quit_at = thresholds(2)
    loss = max(
        walk(q, looks, yes, 0 * yes - 1)[1] - walk(q, looks, yes, quit_at)[1]
        for q in np.linspace(P0, 0.92, 41)
    )
    print(f"Giving up lowers the probability of certifying by at most {loss:.2%}")
    report_cost()
    missed = worst > 0.05 or saving < 0.2
    return int(missed and not SMOKE)  # The expected values are those of the full size.


if __name__ == "__main__":
    sys.exit(main())
