"""Calibration sites, against closed forms and a faulty device that is written here."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager, transpile
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from scipy import stats

from qiskit_smoothcert import Certificates, SmoothedClassifier
from tests.devices import encoded_ansatz, fractional

LINE = [(0, 1), (1, 2)]
NATIVE = ["rz", "sx", "x", "cz"]


def calibrated(circuit, **options):
    return SmoothedClassifier(circuit, noise_on="calibration", seed=0, **options)


def hadamard(circuit, qubit):
    circuit.rz(np.pi / 2, qubit)
    circuit.sx(qubit)
    circuit.rz(np.pi / 2, qubit)


def three_qubits(**options):
    circuit, readout = encoded_ansatz(3, reps=1)
    circuit.x(1)
    theta = np.random.default_rng(1).uniform(-3, 3, 6)
    return calibrated(circuit, theta=theta, sigma=0.08, **readout, **options)


def compiler(links=LINE, **options):
    both = [list(pair) for link in links for pair in (link, link[::-1])]
    return generate_preset_pass_manager(
        0, basis_gates=NATIVE, coupling_map=both, seed_transpiler=0, **options
    )


def share_of_class_0(classifier):
    counts = classifier.certify(None, num_samples=40_000).data.counts[0]
    return counts[0] / counts.sum()


@pytest.mark.parametrize(("gates", "angle"), [(["x"], np.pi), (["sx"] * 4, 2 * np.pi)])
def test_an_amplitude_is_log_normal_and_shared_by_all_pulses(gates, angle):
    circuit = QuantumCircuit(1)
    for gate in gates:
        getattr(circuit, gate)(0)
    edges = np.pi * (np.arange(40) + 0.5)
    between = np.diff(stats.norm.cdf(np.log(edges / angle) / 0.3))
    classifier = calibrated(circuit, sigma=0.3)
    assert classifier.sites == ["amplitude:q0"]
    assert share_of_class_0(classifier) == pytest.approx(1 - between[::2].sum(), abs=0.006)


@pytest.mark.filterwarnings("ignore:from the all-zero state")
@pytest.mark.parametrize(
    ("site", "moves"),
    [("coupling:q0-q1", True), ("phase:q0-q1:q0", True), ("phase:q0-q1:q1", False)],
)
def test_the_phases_of_a_coupler_add_up_over_its_uses(site, moves):
    """Between two Hadamard gates, a phase past pi/2 changes the outcome."""
    circuit = QuantumCircuit(2)
    hadamard(circuit, 0)
    circuit.rz(0.4, 0)
    circuit.cz(0, 1)
    circuit.cz(1, 0)
    hadamard(circuit, 0)
    classifier = calibrated(circuit, sites=[site], sigma=0.4, interpret=lambda b: b & 1)
    inside = np.diff(stats.norm.cdf([-np.pi / 2, np.pi / 2], 0.4, 2 * 0.4)).item()
    assert share_of_class_0(classifier) == pytest.approx(inside if moves else 1, abs=0.005)


def on_a_faulty_device(sent, factor, coupling, phase):
    """The circuit as a device runs it, with half of a coupler's error on each of its pulses."""
    faulty = QuantumCircuit(sent.num_qubits)
    for step in sent.data:
        qubits = [sent.find_bit(qubit).index for qubit in step.qubits]
        if step.name == "rx":
            faulty.rx(float(step.params[0]) * factor[qubits[0]], qubits)
        elif step.name == "rzz":
            faulty.rzz(float(step.params[0]) + coupling[frozenset(qubits)] / 2, *qubits)
            for own, other in (qubits, qubits[::-1]):
                faulty.rz(phase[own, other] / 2, own)
        elif step.name == "rz":
            faulty.append(step.operation, qubits)
        else:
            assert step.name in ("measure", "barrier")
    return faulty


def test_a_device_error_on_the_sent_circuit_is_a_shift_of_the_sites():
    classifier = three_qubits(sampler=fractional(LINE), pass_manager=compiler())
    model, sent = classifier._model, classifier._runner.engine.compiled.base.circuit
    rng = np.random.default_rng(0)
    factor = dict(enumerate(rng.uniform(0.8, 1.2, 3)))
    coupling = {frozenset(link): rng.normal(0, 0.2) for link in LINE}
    phase = {pair: rng.normal(0, 0.2) for link in LINE for pair in (link, link[::-1])}
    shift = {f"amplitude:q{qubit}": np.log(value) for qubit, value in factor.items()}
    shift |= {f"coupling:q{min(pair)}-q{max(pair)}": value for pair, value in coupling.items()}
    shift |= {f"phase:q{min(p)}-q{max(p)}:q{p[0]}": value for p, value in phase.items()}
    assert sorted(shift) == sorted(classifier.sites)

    drawn = {parameter: rng.normal(0, 0.1) for parameter in model.template.parameters}
    shifted = drawn | {s.parameter: drawn[s.parameter] + shift[s.name] for s in model.sites}
    expected = model.template.assign_parameters(shifted).remove_final_measurements(inplace=False)
    found = on_a_faulty_device(sent.assign_parameters(drawn), factor, coupling, phase)
    assert Statevector(found).equiv(Statevector(expected))
    unshifted = model.template.assign_parameters(drawn).remove_final_measurements(inplace=False)
    assert not Statevector(found).equiv(Statevector(unshifted))


@pytest.mark.parametrize("coupler", ["cz", "cx", "ecr"])
def test_without_noise_it_is_the_circuit_as_written(coupler):
    circuit, readout = encoded_ansatz(3, reps=1)
    native = transpile(circuit, basis_gates=["rz", "sx", "x", coupler], seed_transpiler=0)
    X, theta = np.random.default_rng(0).normal(size=(4, 3)), np.arange(6.0)
    classifier = calibrated(native, theta=theta, **readout)
    written = SmoothedClassifier(circuit, theta=theta, **readout)
    np.testing.assert_allclose(classifier.probabilities(X), written.probabilities(X), atol=1e-5)
    assert classifier.uncovered_gates == []


def test_no_corner_of_the_certified_box_changes_a_prediction():
    classifier = three_qubits(pass_manager=compiler())
    X = np.random.default_rng(2).normal(size=(6, 3))
    result = classifier.certify(X, num_samples=4000)
    assert not result.data.abstained.any()
    signs = np.random.default_rng(3).choice([-1, 1], size=(40, 1, len(classifier.sites)))
    is_drive = np.char.startswith(classifier.sites, "amplitude")

    def flips(times):
        errors = signs * times * result.largest_error()[:, None]
        shifts = np.where(is_drive, np.log1p(np.maximum(errors, -0.99)), 2 * errors)
        labels, abstained = classifier.predict(X, error=shifts, return_abstained=True)
        return np.count_nonzero((labels != result.data.label) & ~abstained), shifts

    count, shifts = flips(0.999)
    assert count == 0
    assert result.contains(shifts).all()
    assert flips(12)[0] > 0


def test_a_factor_for_each_qubit_is_a_shift_by_its_logarithm():
    result = three_qubits(pass_manager=compiler()).certify([[0.3, 0.1, 0.2]], num_samples=2000)
    largest = 1 - np.exp(-result.data.radius[0] * 0.08 / np.sqrt(3))
    assert result.covers_over_rotation(0.999 * largest)
    assert not result.covers_over_rotation(1.001 * largest)
    assert result.covers_over_rotation({"amplitude:q1": 1.5 * largest})
    assert result.covers_error({"amplitude": 0.999 * largest})
    assert "crosstalk" in repr(result.covers_error(0.01))


@pytest.mark.filterwarnings("ignore:.*no QubitProperties")
def test_a_model_moves_to_other_qubits_with_its_sigma(tmp_path):
    classifier = three_qubits(pass_manager=compiler())
    classifier.sigma = np.linspace(0.03, 0.08, len(classifier.sites))
    classifier.save(tmp_path / "model.json")
    device = fractional([(0, 3), (3, 4), (1, 2)])
    moved = SmoothedClassifier.load(tmp_path / "model.json").with_options(sampler=device)
    assert moved.sites == classifier.sites
    np.testing.assert_array_equal(moved.sigma, classifier.sigma)
    X = [[0.3, 0.1, 0.2], [2.0, -1.0, 0.5]]
    np.testing.assert_allclose(moved.probabilities(X), classifier.probabilities(X), atol=0.05)

    moved.certify(X, num_samples=20).save(tmp_path / "result.json")
    metadata = Certificates.load(tmp_path / "result.json").metadata
    assert {qubit for qubits in metadata["site_qubits"] for qubit in qubits} == {0, 3, 4}
    assert any("doubles its decoherence" in note for note in metadata["notes"])
    assert "doubles its decoherence" in str(moved.plan(X))


def test_a_device_without_fractional_gates_is_refused_with_both_ways_out():
    circuit, readout = encoded_ansatz()
    classifier = calibrated(circuit, theta=np.ones(16), sampler=FakeFez(), shots=64, **readout)
    assert len(classifier.sites) == 13
    assert classifier.uncovered_gates == []
    X = np.zeros((1, 4))
    for call in (classifier.certify, classifier.predict, classifier.plan):
        with pytest.raises(ValueError, match=r"use_fractional_gates=True.*phase sites alone"):
            call(X)
    with pytest.raises(ValueError, match="use_fractional_gates=True"):
        classifier.fit(X, [0])
    phases = classifier.with_options(sites=lambda name: name.startswith("phase"))
    verdict = phases.certify(X, num_samples=12).covers_error(0.01)
    assert "9 cz" in repr(verdict)


def test_a_device_refuses_a_sigma_that_could_leave_a_pulses_range():
    classifier = three_qubits(sampler=fractional(LINE))
    with pytest.raises(ValueError, match=r"amplitude:q0 takes a sigma up to 0\.086"):
        classifier.with_options(sigma=0.09).certify([[0, 0, 0]])


def test_a_noise_model_acts_on_the_pulses_that_replace_its_gates():
    """The model flips after each sx, and has no error of its own for rx."""
    circuit, noise = QuantumCircuit(1), NoiseModel()
    circuit.sx([0, 0])
    noise.add_all_qubit_quantum_error(pauli_error([("X", 0.1), ("I", 0.9)]), "sx")
    classifier = calibrated(circuit, sampler=AerSimulator(noise_model=noise), shots=20_000)
    assert classifier.probabilities(None)[0, 0] == pytest.approx(2 * 0.1 * 0.9, abs=0.01)


def test_a_backend_with_cx_smooths_its_phases():
    classifier = three_qubits(sampler=FakeManilaV2(), sites=lambda name: name.startswith("phase"))
    assert len(classifier.sites) == 4
    assert classifier.certify([[0, 0, 0]], num_samples=12).data.counts.sum() == 12


def test_a_circuit_that_is_not_compiled_is_refused():
    with pytest.raises(ValueError, match=r"compiled for a device.*'ry'"):
        three_qubits()


def test_pulses_take_the_native_gates_of_trapped_ions():
    circuit = QuantumCircuit(2)
    circuit.r(Parameter("t"), 0.7, 0)
    circuit.rxx(0.3, 0, 1)
    classifier = SmoothedClassifier(
        circuit, theta=[1.3], noise_on="pulses", sigma=[0.2, 0], seed=0,
        interpret=lambda b: b.bit_count() % 2,
    )  # fmt: skip
    assert classifier.sites == ["r#0:q0:0", "rxx#0:q0,q1"]
    expected = stats.norm.cdf((np.pi / 2 - 1.3) / 0.2)
    assert share_of_class_0(classifier) == pytest.approx(expected, abs=0.005)


@pytest.mark.filterwarnings("ignore:.*no QubitProperties")
def test_other_options_keep_the_circuit_that_the_user_compiled():
    """A compiler for a device with fractional gates chooses rx, which the sites rewrite."""
    device, other = (fractional([*LINE, (2, 3), (3, 4)]) for _ in range(2))
    own = generate_preset_pass_manager(backend=device, initial_layout=[4, 3, 2], seed_transpiler=0)
    classifier = three_qubits(sampler=device, pass_manager=own)
    for options in ({"shots": 8}, {"sampler": other}):
        varied = classifier.with_options(**options)
        assert (varied.layouts, varied.fingerprint) == ([[4, 3, 2]], classifier.fingerprint)


def test_a_verdict_says_which_gates_were_rewritten():
    circuit = QuantumCircuit(2)
    circuit.rx(0.3, 0)
    circuit.rzz(0.2, 0, 1)
    classifier = calibrated(circuit)
    verdict = classifier.certify(None, num_samples=20).covers_error(0.01)
    assert "1 rx and 1 rzz were rewritten as 6 sx and 2 cz" in repr(verdict)
    plain = three_qubits(pass_manager=compiler()).certify([[0, 0, 0]], num_samples=20)
    assert plain.metadata["notes"] == []


def test_gates_inside_control_flow_are_compiled_too():
    circuit = QuantumCircuit(2, 2)
    circuit.sx(0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.h(1)
    circuit.measure(1, 1)
    classifier = calibrated(circuit, sampler=fractional(LINE, control_flow=True))
    assert classifier.sites == ["amplitude:q0", "amplitude:q1"]


@pytest.mark.parametrize("noise_on", ["calibrated", ["calibration"], np.array(["a", "b"]), None])
def test_an_unknown_kind_of_site_is_named(noise_on):
    (circuit := QuantumCircuit(1)).sx(0)
    with pytest.raises(ValueError, match="noise_on must be one of"):
        SmoothedClassifier(circuit, noise_on=noise_on)
    with pytest.raises(ValueError, match="noise_on must be one of"):
        calibrated(circuit).with_options(noise_on=noise_on)


def test_a_virtual_gate_is_not_among_those_assumed_exact():
    classifier = three_qubits(pass_manager=compiler()).with_options(noise_on="pulses")
    verdict = classifier.certify([[0, 0, 0]], num_samples=20).covers_error(0.01)
    assert "(gates assumed exact: 2 cz)" in repr(verdict)


def test_a_device_of_another_shape_is_not_taken_in_silence(tmp_path):
    circuit, device = QuantumCircuit(3), fractional(LINE)
    for pair in [*LINE, (0, 2)]:
        circuit.sx(pair)
        circuit.cz(*pair)
    (classifier := calibrated(circuit)).save(path := tmp_path / "model.json")
    with pytest.raises(ValueError, match=r"load\(path\)\.with_options"):
        SmoothedClassifier.load(path, sampler=device)
    with pytest.raises(ValueError, match=r"compiled again.*pass sigma="):
        SmoothedClassifier.load(path).with_options(sampler=device)
    routed = SmoothedClassifier.load(path).with_options(sampler=device, sigma=0.05)
    assert len(routed.sites) < len(classifier.sites)
