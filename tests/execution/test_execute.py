"""Every call reaches its engine through `Execution`, and so has its checks."""

import sys

import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import SmoothedEstimator
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._execution import dispatch
from tests.classifiers import at_radius, threshold

X, Y = at_radius(-9, 9), [0, 1]
PAID_CALLS = {
    "certify": lambda clf, **given: clf.certify(X, num_samples=30, **given),
    "run": lambda clf, **given: clf.run([(X,)], num_samples=30, **given).result(),
    "predict": lambda clf, **given: clf.predict(X, **given),
    "probabilities": lambda clf, **given: clf.probabilities(X, **given),
    "certify_bare": lambda clf, **given: clf.certify_bare(X, **given),
    "fit": lambda clf, **given: clf.fit(X, Y, iterations=1, **given),
}


def estimate(_):
    (circuit := QuantumCircuit(1)).ry(Parameter("t"), 0)
    return SmoothedEstimator(0.1, num_samples=50).run([(circuit, "Z", [1.0])]).result()


CALLS = PAID_CALLS | {
    "find_error": lambda clf: clf.find_error(X),
    "stress_test": lambda clf: clf.stress_test(X, Y, 0.1, trials=2),
    "advise": lambda clf: clf.advise(X, executions=10_000),
    "estimator": estimate,
}


@pytest.mark.parametrize("name", CALLS)
def test_no_call_has_another_way_to_its_engine(name, monkeypatch):
    callers, score = set(), StatevectorEngine.score

    def watched(*given):
        callers.add(sys._getframe(1).f_globals["__name__"])
        return score(*given)

    monkeypatch.setattr(StatevectorEngine, "score", watched)
    CALLS[name](threshold())
    assert callers == {dispatch.__name__}


@pytest.mark.parametrize("name", PAID_CALLS)
def test_each_call_refuses_a_budget_that_pays_for_nothing(name):
    with pytest.raises(RuntimeError, match="nothing was submitted"):
        PAID_CALLS[name](threshold(sampler=FakeManilaV2(), shots=100), budget=1)
