"""The server offers a snapshot's own fractional gates and rates, on which other tests rely."""

import pytest
from qiskit import QuantumCircuit
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeBerlin, FakeFractionalBackend, FakeKingston

from tests.engines.runtime.client import backend_at
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import Server
from tests.engines.runtime.snapshots import with_fractional_gates


def test_a_snapshot_is_served_with_its_own_rates():
    with Server(with_fractional_gates(fake := FakeKingston())) as server:
        target = backend_at(server.server_port, server.device).target
    published = {tuple(g.qubits): g for g in fake.properties().gates if g.gate == "rzz"}
    rates = {pair: gate.error for pair, gate in target["rzz"].items()}
    assert rates == {pair: gate.parameters[0].value for pair, gate in published.items()}
    assert len({frozenset(pair) for pair, rate in rates.items() if rate == 1}) == 11
    assert {"rx", "rzz"} & {*with_fractional_gates(FakeBerlin()).operation_names} == {"rx"}


def test_a_new_calibration_changes_the_rates_and_the_noise():
    circuit, device = QuantumCircuit(5, 1), FakeFractionalBackend()
    circuit.measure(2, 0)
    with Server(device, SimulatorInParts(device.target)) as server:
        backend = backend_at(server.server_port, device)
        before = backend.target["rzz"][0, 1].error
        server.recalibrate(lambda name, _, value: {"rzz": 2 * value, "measure": 1}.get(name, value))
        assert backend.target["rzz"][0, 1].error == before
        backend.refresh()
        assert backend.target["rzz"][0, 1].error == pytest.approx(2 * before)
        (result,) = Sampler(backend).run([circuit], shots=9).result()
    assert result.data.c.get_counts() == {"1": 9}
