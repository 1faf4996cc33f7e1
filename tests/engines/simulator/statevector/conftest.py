import pytest

from qiskit_smoothcert._engines.simulator.statevector import engine


@pytest.fixture(autouse=True)
def _on_a_state_vector(monkeypatch):
    """These tests are of the state vector's kernels, also where the live qubits are cheaper."""
    monkeypatch.setattr(engine, "_MIN_QUBITS_FOR_LIVE", 100)
