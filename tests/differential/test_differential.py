"""Random combinations are refused as documented, or agree with a simulation of the user's circuit.

``SMOOTHCERT_DIFFERENTIAL_SCALE=100 pytest tests/differential`` runs a hundred times as many.
``python -m tests.differential.test_differential SEED`` runs the case that a failure names.
"""

import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator
from scipy.stats import binom

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.differential.cases import ENGINES, INPUTS, NOISE_ON, NOISES, READOUTS, draw_case
from tests.differential.reference import Reference
from tests.differential.refusals import NEEDS_SHOTS, REFUSALS, is_among

SCALE = int(os.environ.get("SMOOTHCERT_DIFFERENTIAL_SCALE", "1"))
CASES = 50
SHOTS = 2000
FALSE_ALARM = 1e-8
"""The chance that a right count lies beyond one end of its interval."""
ROUNDING = 1e-5
DOCS = Path(__file__).parents[2] / "docs"
OUTCOMES = Counter()
"""How the cases of this process have run so far."""


@cache
def simulator_of(backend):
    return NoisySimulator(backend)


def sampler_for(case):
    if case.on_device:
        return simulator_of(case.noise.source)
    if case.engine == "NoisySimulator(model)":
        return NoisySimulator(case.noise.source)
    if case.engine == "AerSimulator":
        return AerSimulator(noise_model=case.noise.source) if case.noise.source else AerSimulator()
    return StatevectorSampler() if case.engine == "StatevectorSampler" else None


def classifier_for(case, shots, folder):
    clf = SmoothedClassifier(
        case.circuit,
        input_params=case.features,
        interpret=case.classes and case.classes.__getitem__,
        observables=case.observables,
        theta=case.theta,
        sigma=0.02,
        noise_on=case.noise_on,
        sampler=sampler_for(case),
        shots=shots,
        seed=case.seed,
    )
    if not case.saved:
        return clf
    clf.save(path := folder / f"{case.seed}-{shots}.json")
    return SmoothedClassifier.load(path, sampler=sampler_for(case))


def assert_agrees(found, readings, shots, what):
    assert len(found) == len(readings), f"{what}: {len(found)} rows for {len(readings)} inputs"
    for row, (scores, (chances, weights, constant)) in enumerate(zip(found, readings, strict=True)):
        low = high = chances = chances.clip(0, 1)
        if shots:
            low = binom.ppf(FALSE_ALARM, shots, chances) / shots
            high = binom.isf(FALSE_ALARM, shots, chances) / shots
        middle = weights @ (low + high) / 2 + constant
        slack = np.abs(weights) @ (high - low) / 2 + ROUNDING
        message = (
            f"{what}, input {row}, shots={shots}:\n    got  {scores.round(6).tolist()}\n"
            f"    true {(weights @ chances + constant).round(6).tolist()}"
        )
        assert scores.shape == middle.shape, message
        assert (np.abs(scores - middle) <= slack).all(), message


def compare(case, shots, folder):
    clf = classifier_for(case, shots, folder)
    found, plain = clf.probabilities(case.inputs), Reference(case, {})
    assert_agrees(found, plain.readings(), shots, "without an error")
    if not case.has_known_pulses:
        return

    rng = np.random.default_rng([case.seed, 1])
    sites = sorted(plain.sites)
    values = rng.uniform(0.1, 0.35, len(sites)) * rng.choice([-1, 1], len(sites))
    error = dict(zip(sites, values.round(2).tolist(), strict=True))
    found = clf.probabilities(case.inputs, error=[error.get(site, 0) for site in clf.sites])
    what = f"with the error {error}"
    if missing := [site for site in sites if site not in clf.sites]:
        what += f", of which {missing} are no sites"  # That is right if they cannot matter.
    assert_agrees(found, Reference(case, error).readings(), shots, what)


def outcome_of(case, folder):
    """How the case ran: "exact", "shots" or "refused". It raises if the case fails."""
    has_exact_scores = case.engine not in ("AerSimulator", "StatevectorSampler")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A warning excuses no result.
        for shots in [None, SHOTS] if has_exact_scores else [SHOTS]:
            try:
                compare(case, shots, folder)
            except ValueError as error:
                if is_among(REFUSALS, case, error):
                    return "refused"
                if shots or not is_among(NEEDS_SHOTS, case, error):
                    raise
            else:
                break
    return "shots" if shots else "exact"


@pytest.mark.parametrize("block", range(SCALE))
def test_each_combination_agrees_with_the_users_circuit_or_is_refused(block, tmp_path):
    failures = []
    for seed in range(block * CASES, (block + 1) * CASES):
        case = draw_case(seed)
        try:
            OUTCOMES[outcome_of(case, tmp_path)] += 1
        except Exception as error:
            failures.append(f"{case}\n  {''.join(traceback.format_exception_only(error))}")
    if failures:
        pytest.fail(f"{len(failures)} cases fail\n\n" + "\n".join(failures), pytrace=False)
    if block in (0, SCALE - 1):  # A share of so few varies, so later blocks are judged together.
        assert OUTCOMES["exact"] + OUTCOMES["shots"] >= 0.8 * OUTCOMES.total(), OUTCOMES
        assert OUTCOMES["exact"] >= 0.4 * OUTCOMES.total(), OUTCOMES


def test_the_default_cases_have_every_kind():
    cases = [draw_case(seed) for seed in range(CASES)]
    for field, kinds in [
        ("engine", ENGINES),
        ("noise_on", NOISE_ON),
        ("readout", READOUTS),
        ("input_kind", INPUTS),
        ("form", ["logical", "native", "transpiled"]),
        ("saved", [False, True]),
    ]:
        assert {getattr(case, field) for case in cases} == set(kinds)
    assert {kind for case in cases for kind in case.noise_kinds} == {*NOISES, "device"}
    names = {name for case in cases for name in case.circuit.count_ops()}
    assert names >= {"block", "unitary", "delay", "barrier", "reset"}


@pytest.mark.parametrize("refusal", NEEDS_SHOTS + REFUSALS, ids=lambda each: each.pattern[:60])
def test_each_refusal_is_in_the_manual(refusal):
    assert refusal.phrase in " ".join((DOCS / refusal.page).read_text(encoding="utf-8").split())


if __name__ == "__main__":
    print(chosen := draw_case(int(sys.argv[1])))
    with tempfile.TemporaryDirectory() as name:
        print(outcome_of(chosen, Path(name)))
