"""Calibration sites and gate errors lie on the gates that run, against `Statevector` and Aer."""

import json
import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import CZGate, SXGate, XGate
from qiskit.quantum_info import DensityMatrix, Pauli, SparsePauliOp, Statevector, random_statevector
from qiskit.transpiler import PassManager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import LocalNoisePass, NoiseModel, amplitude_damping_error, pauli_error

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier, SmoothedEstimator
from tests.devices import fractional
from tests.storage.stored import STORED

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(reports no gate or readout errors|no QubitProperties|from the all-zero state)"
)

LINE = [(0, 1), (1, 2)]
ERROR = {
    "amplitude:q0": np.log(1.2),
    "amplitude:q1": np.log(0.85),
    "coupling:q0-q1": 0.3,
    "phase:q0-q1:q1": -0.2,
}
ENGINES = {
    "ideal": lambda: {},
    "noise model": lambda: {"sampler": NoisySimulator(NoiseModel()), "shots": None},
    "backend": lambda: {"sampler": NoisySimulator(fractional(LINE)), "shots": None},
    "Aer": lambda: {"sampler": AerSimulator(), "shots": 20_000},
    "device": lambda: {"sampler": fractional(LINE), "shots": 20_000},
}


def calibrated(circuit, **options):
    return SmoothedClassifier(circuit, noise_on="calibration", seed=0, **options)


def entangler():
    circuit = QuantumCircuit(2)
    circuit.sx([0, 1])
    circuit.rz(0.7, 0)
    circuit.cz(0, 1)
    circuit.sx(1)
    return circuit


def under_error(circuit):
    """The state that a device with `ERROR` makes."""
    faulty = QuantumCircuit(2)
    for step in circuit.data:
        if step.name == "sx":
            qubit = circuit.find_bit(step.qubits[0]).index
            faulty.rx(np.pi / 2 * np.exp(ERROR[f"amplitude:q{qubit}"]), qubit)
            continue
        faulty.append(step.operation, [circuit.find_bit(q).index for q in step.qubits])
        if step.name == "cz":
            faulty.rzz(ERROR["coupling:q0-q1"], 0, 1)
            faulty.rz(ERROR["phase:q0-q1:q1"], 1)
    return Statevector(faulty)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_change_of_basis_errs_with_its_qubit(engine, tmp_path):
    measured = entangler()
    measured.rz(np.pi / 2, 1)
    measured.sx([0, 1])
    expected = under_error(measured).expectation_value(SparsePauliOp(["ZZ", "IZ"], [0.6, -0.4]))
    unturned = SparsePauliOp(["ZZ", "II"], [0.3, 0.1])
    expected += under_error(entangler()).expectation_value(unturned)
    observable, options = SparsePauliOp(["XY", "IY"], [0.6, -0.4]) + unturned, ENGINES[engine]()
    classifier = calibrated(entangler(), observables=observable, **options)
    exact = Statevector(entangler()).expectation_value(observable).real
    assert classifier.probabilities(None)[0, 1] == pytest.approx(exact, abs=0.02)
    classifier.save(tmp_path / "model.json")
    loaded = SmoothedClassifier.load(tmp_path / "model.json", sampler=options.get("sampler"))
    assert loaded.probabilities(None, error=ERROR)[0, 1] == pytest.approx(expected.real, abs=0.02)


def test_a_band_covers_the_only_pulse_on_a_qubit():
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    estimator = SmoothedEstimator(0.08, tolerance=0.05, noise_on="calibration", seed=0)
    result = estimator.run([(circuit, "YI")]).result()[0]
    assert len(result.metadata["tolerance"]) == 2
    assert (
        result.data.lower < np.cos(1.05 * np.pi / 2) < np.cos(0.95 * np.pi / 2) < result.data.upper
    )


def test_bounds_and_searches_count_the_pulse_that_reads_x():
    """On the state 0, X + Z / 5 is read as cos(pi / 2 * (1 + k)) + 1 / 5."""
    circuit = QuantumCircuit(1)
    circuit.rz(0.3, 0)
    classifier = calibrated(circuit, observables=SparsePauliOp(["X", "Z"], [1, 0.2]))
    flip = np.arcsin(0.2) / (np.pi / 2)
    assert 0.8 * flip < classifier.certify_bare(None).largest_error()[0] <= flip
    assert 0.8 * flip < classifier.certify(None).largest_error()[0] <= flip
    assert flip <= classifier.find_error(None).size[0] < 1.05 * flip


def test_a_file_without_sites_in_the_change_of_basis_keeps_its_classifier(tmp_path):
    calibrated(entangler(), observables="IX").save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    del document["sites_in_basis_change"]
    path.write_text(json.dumps(document))
    found = SmoothedClassifier.load(path).probabilities(None, error=ERROR)[0, 1]
    assert found == pytest.approx(under_error(entangler()).expectation_value(Pauli("IX")))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_preparation_errs_with_the_circuit(engine):
    inputs = [entangler(), QuantumCircuit(2)]
    expected = [under_error(each.compose(entangler())).probabilities() for each in inputs]
    found = calibrated(entangler(), **ENGINES[engine]()).probabilities(inputs, error=ERROR)
    np.testing.assert_allclose(found, expected, atol=0.015)


def test_a_bare_bound_counts_the_pulses_of_a_preparation():
    """Nine quarter turns and a third of one, of which the circuit has the third alone."""
    circuit, preparation = QuantumCircuit(1), QuantumCircuit(1)
    circuit.rx(np.pi / 6, 0)
    preparation.sx([0] * 9)
    classifier = calibrated(circuit)
    flip = (np.pi / 6) / (9 * np.pi / 2 + np.pi / 6)
    assert 0.9 * flip < classifier.certify_bare([preparation]).largest_error()[0] <= flip
    assert flip <= classifier.find_error([preparation]).size[0] < 1.1 * flip


def test_a_preparation_without_a_site_is_refused():
    circuit = QuantumCircuit(2)
    circuit.sx([0, 1])
    classifier = calibrated(circuit)
    with pytest.raises(ValueError, match=r"cz#0.*sites=clf\.sites"):
        classifier.certify([entangler()], num_samples=20)
    result = classifier.with_options(sites=classifier.sites).certify([entangler()], num_samples=20)
    assert "preparation of the input states is assumed exact" in repr(result.covers_error(0.01))


def ramsey(margin):
    """Three cz between two pulses. The class changes once the phases add up to the margin."""
    circuit = QuantumCircuit(2, 1)
    circuit.sx(0)
    circuit.cz([0] * 3, [1] * 3)
    circuit.rz(np.pi / 2 - margin, 0)
    circuit.sx(0)
    circuit.measure(0, 0)
    return circuit


@pytest.mark.parametrize(
    ("sites", "gates"), [(["coupling:q0-q1", "phase:q0-q1:q0"], 12), (["phase:q0-q1:q0"], 3)]
)
def test_a_tolerance_is_for_each_gate_that_runs(sites, gates, tmp_path):
    classifier = calibrated(ramsey(0.3), sites=sites, sigma=0.05)
    classifier.certify(None).save(path := tmp_path / "result.json")
    assert 0.85 * 0.3 / gates < Certificates.load(path).largest_error()[0] <= 0.3 / gates
    assert not classifier.certify(None, tolerance=1.01 * 0.3 / gates).covers_error(0.3 / gates)
    assert 0.3 / gates <= classifier.find_error(None, smoothed=True).size[0] < 1.3 * 0.3 / gates
    # Without smoothing each cz runs once.
    bare = classifier.certify_bare(None).largest_error()[0]
    assert bare == pytest.approx(0.3 / 3 / len(sites), rel=1e-3)


def test_amplitudes_are_prepared_on_the_couplers_that_have_sites():
    """The device would also link the ends of the circuit's line."""
    circuit, state = QuantumCircuit(3), random_statevector(8, seed=0)
    circuit.sx(range(3))
    circuit.cz([0, 1], [1, 2])
    classifier = calibrated(circuit, sampler=NoisySimulator(fractional([*LINE, (0, 2)])))
    expected = state.evolve(circuit).probabilities()
    np.testing.assert_allclose(classifier.probabilities([state])[0], expected, atol=1e-6)


def test_stored_certificates_keep_a_tolerance_for_the_whole_cz():
    stored = Certificates.load(STORED / "certificates-v2.json")
    radius = json.loads((STORED / "certificates-v2.json").read_text())["inputs"][0]["radius"]
    verdict = stored.covers_error({"coupling": 0.999 * radius * 0.05})
    assert verdict.covered[0]
    assert "totals for one cz" in repr(verdict)


def noisy_state(circuit, key, error):
    state = DensityMatrix.from_label("00")
    for step in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in step.qubits]
        state = state.evolve(step.operation, qubits)
        if (step.label or step.name) == key:
            state = state.evolve(error.to_quantumchannel(), qubits)
    return state


@pytest.mark.parametrize("noise_on", ["calibration", "pulses"])
@pytest.mark.parametrize("key", ["sx", "x", "rz", "rx", "cz", "rzz", "flip", "link"])
def test_a_noise_model_acts_once_for_each_of_the_users_gates(noise_on, key):
    circuit = entangler()
    circuit.x(0)
    circuit.append(XGate(label="flip"), [1])
    circuit.rx(0.4, 0)
    circuit.rzz(0.9, 1, 0)
    circuit.append(CZGate(label="link"), [1, 0])
    circuit.sx([0, 1])
    error = amplitude_damping_error(0.3).compose(pauli_error([("X", 0.2), ("I", 0.8)]))
    if key in ("cz", "rzz", "link"):
        error = error.tensor(amplitude_damping_error(0.1))
    noise = NoiseModel(["rz", "sx", "x", "cz", "rx", "rzz"])
    noise.add_all_qubit_quantum_error(error, key)
    expected = noisy_state(circuit, key, error).probabilities()
    classifier = SmoothedClassifier(circuit, noise_on=noise_on, sampler=NoisySimulator(noise))
    np.testing.assert_allclose(classifier.probabilities(None)[0], expected, atol=1e-6)
    if noise_on == "calibration":
        on_aer = classifier.with_options(
            sampler=AerSimulator(noise_model=noise), shots=20_000, seed=0
        )
        np.testing.assert_allclose(on_aer.probabilities(None)[0], expected, atol=0.015)


def test_a_noise_pass_on_a_gate_that_runs_as_a_pulse_is_refused():
    noise, flip = NoiseModel(), pauli_error([("X", 0.2), ("I", 0.8)])
    noise._custom_noise_passes.append(LocalNoisePass(lambda *_: flip, op_types=SXGate))
    with pytest.raises(ValueError, match="add_quantum_error"):
        calibrated(entangler(), sampler=AerSimulator(noise_model=noise))


@pytest.mark.parametrize("noise_on", ["calibration", "pulses"])
def test_a_label_does_not_hide_a_pulse_from_a_backends_error(noise_on):
    backend, circuit = fractional(LINE, noise_info=True), QuantumCircuit(1)
    for qubits, properties in backend.target["rx"].items():
        properties.error = 0.1  # It shrinks the Bloch vector by a fifth.
        backend.target["measure"][qubits].error = 0.0
    circuit.append(SXGate(label="first"), [0])
    circuit.sx(0)
    classifier = SmoothedClassifier(circuit, noise_on=noise_on, sampler=NoisySimulator(backend))
    assert classifier.probabilities(None)[0, 1] == pytest.approx((1 + 0.8**2) / 2, abs=0.005)


def test_a_bare_bound_on_a_backend_has_each_gates_own_noise():
    backend = fractional(LINE, noise_info=True)
    for properties in backend.target["cz"].values():
        properties.error = 0.1
    circuit = ramsey(1.0)
    unmeasured = circuit.remove_final_measurements(inplace=False)
    unmeasured.save_density_matrix()
    noise = NoiseModel.from_backend(backend)
    state = AerSimulator(noise_model=noise).run(unmeasured).result().data()["density_matrix"]
    contrast = abs(state.expectation_value(Pauli("IZ")))
    contrast *= 1 - 2 * backend.target["measure"][0,].error
    in_place = {"sampler": NoisySimulator(backend), "pass_manager": PassManager()}
    classifier = calibrated(circuit, **in_place, sites=["phase:q0-q1:q0", "coupling:q0-q1"])
    found = classifier.certify_bare(None).largest_error(order=1)[0]
    assert found == pytest.approx(np.arcsin(contrast) / 6, rel=0.01)


def test_a_bare_bound_is_refused_for_a_pulse_that_was_compiled_away():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("t"), 0)
    classifier = calibrated(circuit, theta=[1.0], sampler=fractional(LINE))
    with pytest.raises(ValueError, match="transpile the circuit for the backend"):
        classifier.certify_bare(None)


def test_the_default_sigma_follows_the_kind_of_site():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("t"), 0)
    options = {"noise_on": "calibration", "sampler": NoisySimulator(fractional(LINE))}
    moved = SmoothedClassifier(circuit, theta=[2.8], seed=0).with_options(**options)
    assert moved.certify(None, num_samples=50).data.label[0] == 1
    assert SmoothedClassifier(circuit, sigma=0.1).with_options(**options).sigma[0] == 0.1


@pytest.mark.parametrize("label", [None, "slow"])
def test_an_error_on_a_preparations_translated_gate_is_refused(label):
    noise, circuit, state = NoiseModel(), QuantumCircuit(1), QuantumCircuit(1)
    noise.add_all_qubit_quantum_error(pauli_error([("X", 0.9), ("I", 0.1)]), label or "ry")
    circuit.sx(0)
    state.ry(0.3, 0, label=label)
    with warnings.catch_warnings(action="ignore"):
        clf = SmoothedClassifier(circuit, noise_on="calibration", sampler=NoisySimulator(noise))
    with pytest.raises(ValueError, match=f"error for '{label or 'ry'}', a gate of an input's"):
        clf.certify([state])


def test_a_preparation_runs_in_the_circuits_own_two_qubit_gate():
    circuit, state = QuantumCircuit(2), QuantumCircuit(2)
    circuit.sx([0, 1])
    circuit.cx(0, 1)
    state.sx([0, 1])
    state.cz(0, 1)
    clf = SmoothedClassifier(circuit, noise_on="calibration", sites=["coupling:q0-q1"])
    exact = QuantumCircuit(2)
    exact.sx([0, 1])
    exact.h(1)
    exact.cx(0, 1)
    exact.rzx(0.3, 0, 1)
    exact.h(1)
    exact.compose(circuit, inplace=True)
    exact.rzx(0.3, 0, 1)
    found = clf.probabilities([state], error=0.3)[0]
    assert found == pytest.approx(Statevector(exact).probabilities(), abs=1e-6)


def test_a_coupler_with_two_kinds_of_gate_has_no_certificate():
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.cx(0, 1)
    circuit.cz(0, 1)
    with pytest.raises(ValueError, match=r"\['cx', 'cz'\] share the site coupling"):
        SmoothedClassifier(circuit, noise_on="calibration").certify(None)


def test_a_stress_tests_bare_figure_is_about_the_users_own_gate():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("w"), 0)
    clf = SmoothedClassifier(circuit, theta=[4 * np.pi + 1.2], noise_on="calibration", seed=0)
    found = clf.stress_test(None, [0], 0.05, trials=40)
    right = np.cos(clf.theta * np.exp(found.errors[:, 0])) > 0
    assert 0 < right.mean() < 1
    assert found.bare.tolist() == right.tolist()


def test_over_rotation_is_refused_for_the_pulse_of_a_change_of_basis():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("w"), 0)
    options = {"theta": [0.05], "observables": "Y", "sampler": NoisySimulator(fractional([(0, 1)]))}
    result = SmoothedClassifier(circuit, noise_on="pulses", shots=None, **options).certify(None)
    with pytest.raises(ValueError, match="the change of basis adds have no sites"):
        result.covers_over_rotation(0.05)
