"""Ceilings, fault rates and layouts against Aer's channels and the snapshots' own figures."""

import itertools
import math

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate
from qiskit.quantum_info import Choi, Operator, average_gate_fidelity
from qiskit.transpiler import InstructionProperties
from qiskit_aer.noise import NoiseModel, thermal_relaxation_error
from qiskit_ibm_runtime.fake_provider import FakeBerlin, FakeKingston, FakeTorino

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._engines.device.error_rates import ceiling, gate_fault, hazard
from qiskit_smoothcert._engines.device.placement import plain_target
from qiskit_smoothcert._engines.device.target import Device
from tests.devices import encoded_ansatz, rated_line


def flawless_share(channel):
    """The largest multiple of the identity that leaves a completely positive map, by bisection."""
    choi = Choi(channel).data
    identity = Choi(Operator(np.eye(math.isqrt(len(choi))))).data
    low, high = 0.0, 1.0
    for _ in range(45):
        middle = (low + high) / 2
        fits = np.linalg.eigvalsh(choi - middle * identity).min() > -1e-13
        low, high = (middle, high) if fits else (low, middle)
    return low


@pytest.mark.parametrize("t2", [20e-6, 100e-6, 190e-6])
@pytest.mark.parametrize("rate", [1e-5, 3e-3])
def test_a_gates_fault_is_what_aers_channel_has_beside_the_identity(t2, rate):
    backend = rated_line(2, sx=rate, rzz=rate, t2=t2)
    errors = NoiseModel.from_backend(backend)._local_quantum_errors
    for name, qubits in [("rx", (0,)), ("rzz", (0, 1))]:
        expected = 1 - flawless_share(errors[name][qubits].to_quantumchannel())
        assert gate_fault(Device(backend), name, qubits) == pytest.approx(expected, rel=1e-3)


def test_pure_damping_has_no_flawless_share():
    device = Device(rated_line(2, sx=1e-6, t2=200e-6))
    assert gate_fault(device, "rx", (0,)) > 0.999
    assert hazard(device, ("idle", (0,))) == math.inf


def test_idling_is_bounded_however_it_is_cut_up():
    a_second = hazard(Device(rated_line(2, t2=150e-6)), ("idle", (0,)))
    for pieces in (1, 10, 100):
        error = thermal_relaxation_error(100e-6, 150e-6, 10e-6 / pieces)
        share = flawless_share(error.to_quantumchannel()) ** pieces
        assert share >= math.exp(-10e-6 * a_second)
    assert share == pytest.approx(math.exp(-10e-6 * a_second), rel=1e-3)


def test_errors_on_the_ceilings_have_the_published_infidelity():
    device = Device(rated_line(2, sx=3e-4, rzz=4e-3))
    factor = ceiling(device, "amplitude", "sx", (0,))
    assert 1 - average_gate_fidelity(Operator(RXGate(factor * np.pi / 2))) == pytest.approx(3e-4)
    size = ceiling(device, "coupling", "rzz", (0, 1))
    for direction in [*np.eye(3), *np.random.default_rng(0).normal(size=(5, 3))]:
        coupling, first, second = size * direction / np.linalg.norm(direction)
        error = QuantumCircuit(2)
        error.rzz(coupling, 0, 1)
        error.rz(first, 0)
        error.rz(second, 1)
        assert 4e-3 <= 1 - average_gate_fidelity(Operator(error)) < 4.01e-3


def published_fault_rate(circuit, backend, **options):
    simulator = NoisySimulator(backend)
    clf = SmoothedClassifier(
        circuit, theta=[0.1], noise_on="calibration", sampler=simulator, **options
    )
    return clf.certify(None, fault_rate="device", num_samples=20).metadata


def test_faults_follow_the_wires_and_not_what_commutes():
    backend = rated_line(4, sx=1e-3, rzz=5e-3, readout=0.01, t1=1e3, t2=1e3)
    circuit = QuantumCircuit(4, 2)
    circuit.sx(0)
    circuit.rz(Parameter("w"), 0)
    circuit.sx([0, 2])
    circuit.cz(2, 3)
    circuit.cz(0, 1)  # It commutes with the readout, but its fault need not.
    circuit.measure([0, 2], [0, 1])
    metadata = published_fault_rate(circuit, backend, interpret=lambda b: b & 1)
    # Two pulses, two rzz, the readout, and the start of the qubit that is not read.
    chances = np.array([1.5e-3, 1.5e-3, 1.25 * 5e-3, 1.25 * 5e-3, 0.01, 0.01])
    assert metadata["device"]["published_fault_rate"] == pytest.approx(
        1 - np.prod(1 - chances), rel=1e-3
    )
    assert metadata["fault_rate"] == pytest.approx(1 - np.prod(1 - 1.5 * chances), rel=1e-3)


def test_a_wait_counts_by_the_qubits_coherence():
    circuit = QuantumCircuit(1, 1)
    circuit.sx(0)
    circuit.rz(Parameter("w"), 0)
    circuit.sx(0)
    circuit.delay(5, 0, "us")
    circuit.measure(0, 0)
    backend = rated_line(2, sx=1e-9, readout=0.0, t2=100e-6)
    found = published_fault_rate(circuit, backend)["device"]["published_fault_rate"]
    assert found == pytest.approx(1 - math.exp(-5.06 / 100), rel=1e-2)


@pytest.fixture(scope="module")
def kingston():
    backend = FakeKingston()
    return backend.properties(), NoisySimulator(backend)


def on_device(simulator, qubits=4, **options):
    circuit, readout = encoded_ansatz(qubits, reps=1)
    options = {"noise_on": "calibration", "theta": [0.2] * 2 * qubits, "seed": 0} | options
    return SmoothedClassifier(circuit, **readout, sampler=simulator, **options)


def test_the_rehearsal_has_rzzs_own_rates_and_avoids_stale_ones(kingston):
    properties, simulator = kingston
    clf = on_device(simulator, copies=3)
    links = [link for layout in clf.layouts for link in itertools.pairwise(layout)]
    rates = np.array([properties.gate_error("rzz", link) for link in links])
    assert rates.max() < 1
    assert (rates != [properties.gate_error("cz", link) for link in links]).all()
    metadata = clf.certify([[0.1] * 4], num_samples=20).metadata
    couplings = np.equal(metadata["site_kinds"], "coupling")
    found = np.array(metadata["device"]["ceilings"])[:, couplings].ravel()
    assert found == pytest.approx(2 * np.sqrt(-np.log(1 - 1.25 * rates)))
    assert not any("has the errors of" in note for note in metadata["notes"])


def test_a_readout_counts_with_its_larger_error(kingston):
    properties, _ = kingston
    circuit = QuantumCircuit(1, 1)
    circuit.sx(0)
    circuit.rz(Parameter("w"), 0)
    circuit.sx(0)
    circuit.measure(0, 0)
    metadata = published_fault_rate(circuit, FakeKingston())
    own = properties.qubit_property(metadata["layouts"][0][0])
    larger = max(own["prob_meas0_prep1"][0], own["prob_meas1_prep0"][0])
    assert larger > own["readout_error"][0] + 5e-4
    assert metadata["device"]["published_fault_rate"] == pytest.approx(
        larger + 3 * properties.gate_error("sx", metadata["layouts"][0]), abs=2e-4
    )


def test_the_layout_is_the_one_that_needs_the_least():
    backend = rated_line(
        7, rzz=[4e-3, 4e-3, 1e-3, 1e-3, 1.0, 1e-4], readout=[0.01] * 4 + [0.002] * 3
    )
    # The best coupler is cut off by a stale one, and the qubit that is read has the best readout.
    assert on_device(NoisySimulator(backend), 3).layouts == [[4, 3, 2]]


def test_a_layout_is_kept_through_saving_until_it_holds_a_stale_coupler(tmp_path):
    backend = rated_line(5, rzz=[4e-3, 4e-3, 4e-3, 1e-3])
    clf = on_device(NoisySimulator(backend), 2)
    assert set(clf.layouts[0]) == {3, 4}
    clf.save(path := tmp_path / "clf.json")
    later = NoisySimulator(rated_line(5, rzz=[1e-4, 4e-3, 4e-3, 3e-3]))
    assert SmoothedClassifier.load(path, sampler=later).layouts == clf.layouts
    assert clf.with_options(sampler=later).layouts == clf.layouts
    assert set(clf.with_options(sampler=later, copies=1).layouts[0]) == {0, 1}
    for link in [(3, 4), (4, 3)]:
        backend.target.update_instruction_properties("rzz", link, InstructionProperties(7e-8, 1.0))
    with pytest.raises(ValueError, match=r"no longer fit.*rzz on the qubits.*is stale"):
        clf.with_options(sampler=NoisySimulator(backend))


def test_only_a_layout_that_the_user_chose_stays(tmp_path):
    backend, renamed = (rated_line(5, rzz=[4e-3, 4e-3, 4e-3, 1e-3]) for _ in range(2))
    renamed.name = "another"
    pinning = generate_preset_pass_manager(
        1, target=plain_target(backend.target), initial_layout=[1, 2]
    )
    on_device(NoisySimulator(backend), 2, pass_manager=pinning).save(path := tmp_path / "clf.json")
    assert SmoothedClassifier.load(path, sampler=renamed).layouts == [[1, 2]]
    native = QuantumCircuit(2)
    native.sx([0, 1])
    native.rz(Parameter("w"), 0)
    native.cz(0, 1)
    native.sx(0)
    assert set(SmoothedClassifier(native, noise_on="calibration", sampler=backend).layouts[0]) == {
        3,
        4,
    }


def test_a_snapshot_without_any_rzz_rate_rehearses_with_czs_and_has_no_ceilings():
    clf = on_device(NoisySimulator(FakeTorino()), 2)
    result = clf.certify([[0.1, 0.2]], num_samples=50)
    assert any("rzz has the errors of cz" in note for note in result.metadata["notes"])
    for asked in ("tolerance", "fault_rate"):
        with pytest.raises(ValueError, match="no usable error rate for rzz"):
            clf.certify([[0.1, 0.2]], **{asked: "device"})


def test_a_device_with_rx_alone_runs_amplitudes_and_phases_but_no_coupling():
    clf = on_device(NoisySimulator(FakeBerlin()), 2)
    with pytest.raises(ValueError, match=r"coupling:q0-q1 needs.*has rx alone"):
        clf.certify([[0.1, 0.2]])
    fewer = clf.with_options(sites=lambda name: not name.startswith("coupling"))
    assert fewer.certify([[0.1, 0.2]], tolerance=0.01).data.status == "certified"
    with pytest.raises(ValueError, match="may err at coupling:q0-q1"):
        fewer.certify([[0.1, 0.2]], tolerance="device")
