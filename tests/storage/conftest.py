import pytest

from qiskit_smoothcert._methods.sampling import Draws


@pytest.fixture
def drawn(monkeypatch):
    """The number of draws in each chunk whose scores are counted."""
    sizes, reduce = [], Draws.reduce

    def counting(self, chunk, scores):
        sizes.append(len(scores.values))
        return reduce(self, chunk, scores)

    monkeypatch.setattr(Draws, "reduce", counting)
    return sizes
