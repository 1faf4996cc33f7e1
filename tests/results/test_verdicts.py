"""A result says no more than was proven about the circuit that ran."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import Certificates, SmoothedClassifier
from tests.classifiers import at_radius, rotation, threshold
from tests.results.test_certificates import chain


def reloaded(result, tmp_path):
    result.save(tmp_path / "result.json")
    return Certificates.load(tmp_path / "result.json")


def test_a_verdict_on_weights_names_shared_and_scaled_gates(tmp_path):
    circuit, (x, a, b, c, d) = QuantumCircuit(1), map(Parameter, "xabcd")
    for angle in (a, -a, b * x, x - c, 2 * d):
        circuit.ry(angle, 0)
    classifier = SmoothedClassifier(circuit, input_params=[x], theta=[0] * 4, seed=0)
    result = classifier.certify([[0.1]], num_samples=100)
    for verdict in (result.covers_error(0.01), reloaded(result, tmp_path).covers_error(0.01)):
        assert "Only errors in the weights are covered" in str(verdict)
        assert "only err together: ry#0:q0; ry#1:q0." in str(verdict)
        assert "its error with it: ry#2:q0; ry#4:q0." in str(verdict)
    by_gate = classifier.with_options(noise_on="angles").certify([[0.1]], num_samples=100)
    assert by_gate.covers_error(0.01).notes == ()


def test_a_verdict_on_input_states_says_that_their_preparation_is_not_covered():
    verdict = rotation(0.1).certify([Statevector([0, 1])], num_samples=100).covers_error(0.01)
    assert "preparation of the input states is assumed exact" in str(verdict)


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_a_verdict_on_a_device_counts_the_gates_that_ran(noise_on, tmp_path):
    backend, circuit = FakeManilaV2(), real_amplitudes(3, reps=1, entanglement="full")
    circuit.measure_all()
    compiler = generate_preset_pass_manager(1, backend, seed_transpiler=0)
    options = {"sampler": backend, "pass_manager": compiler, "shots": 40, "noise_on": noise_on}
    result = SmoothedClassifier(circuit, theta=[0.1] * 6, **options).certify(None, num_samples=30)
    ran = compiler.run(circuit).count_ops()
    gates = reloaded(result, tmp_path).covers_error(0.01).uncovered_gates
    assert Counter(gate.split("#")[0] for gate in gates) == {"sx": ran["sx"], "cx": ran["cx"]}
    assert ran["cx"] > 3


def test_a_verdict_under_a_noise_model_counts_its_basis_gates():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), "sx")
    classifier = rotation(0.1, sampler=AerSimulator(noise_model=noise), shots=4)
    assert "assumed exact: 2 sx" in str(classifier.certify(None, num_samples=30).covers_error(0.01))


def test_nothing_is_certified_without_noise(tmp_path):
    with pytest.warns(UserWarning, match="sigma is 0 on every site"):
        job = rotation(1.57).run([(None, None, [[0.0], [1e-4]])], num_samples=100)
    for result in (job.result()[0], reloaded(job.result()[0], tmp_path)):
        assert result.data.status.tolist() == ["undecided", "certified"]
        assert (result.data.radius[0], result.data.abstained[0]) == (0, True)
        assert not result.covers_error(0).covered[0]
        assert "1 of 2 certified" in str(result)
        assert "nothing is smoothed" in str(result)


@pytest.mark.parametrize(("sigma", "least"), [([0.1, 0, 0.3], 0), ([0.1, 0.2, 0], 0.1)])
def test_a_live_site_without_noise_makes_the_smallest_semi_axis_zero(sigma, least):
    result = chain([1, 1, 0], sigma).certify(None, num_samples=1000)
    assert (radius := result.data.radius[0]) > 1
    assert result.to_table()["smallest_semi_axis"][0] == least * radius
    assert result.metrics([1]).smallest_semi_axis == least * radius


@pytest.mark.parametrize("sigma", [0.07, 0.1, 0.13, 0.3])
def test_an_error_on_the_edge_of_a_certified_target_is_covered(sigma):
    result = rotation(0.0, sigma=sigma).certify(None, target_radius=0.1 / sigma)
    assert result.covers_error(0.1)
    assert not result.covers_error(0.1 + 1e-9)
    three = chain([0, 0, 0], sigma).certify(None, target_radius=0.1 * np.sqrt(3) / sigma)
    assert three.covers_error(0.1)


def test_a_precision_that_is_not_reached_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="precision of 0.01 was not reached for 2 of 2"):
        result = threshold().certify(at_radius(1, 9), precision=0.01, num_samples=1000)
    assert result.data.status.tolist() == ["certified"] * 2
    assert "was not reached" in str(reloaded(result, tmp_path))
    assert threshold().certify(at_radius(1), precision=0.5).metadata["notes"] == []


def test_predict_warns_when_it_hides_an_abstention(recwarn):
    threshold().predict(at_radius(3, -3))
    assert threshold().predict(at_radius(0, 3), return_abstained=True)[1].tolist() == [True, False]
    assert not recwarn
    with pytest.warns(UserWarning, match="abstained on 1 of 2 inputs") as caught:
        threshold().predict(at_radius(0, 3))
    assert caught[0].filename == __file__


def many_weights(count):
    circuit, x = QuantumCircuit(1), Parameter("x")
    for angle in (x, *ParameterVector("w", count)):
        circuit.ry(angle, 0)
    return SmoothedClassifier(circuit, input_params=[x], theta=np.zeros(count), sigma=0.01, seed=0)


def test_a_call_takes_little_more_memory_than_its_semi_axes():
    classifier, X = many_weights(2000), np.linspace(0, 1, 3000)[:, None]
    classifier.certify(X[:2], num_samples=11)
    tracemalloc.start()
    result = classifier.certify(X, num_samples=11)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * result.data.semi_axes.nbytes


def test_a_pub_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match=r"limit of 9\d\d,\d\d\d inputs.*2 GB.*in parts"):
        many_weights(99).certify(np.zeros((1_990_000, 1)))
