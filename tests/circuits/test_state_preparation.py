"""Prepared states are the ones that were given."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.circuit.library import StatePreparation
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, Pauli, Statevector, random_statevector, state_fidelity
from qiskit_aer import AerSimulator

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.state_preparation import checked_definition, synthesized
from tests.engines.device.support import engine_for, line, scores

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")


def lopsided(seed):
    """Amplitudes of very different sizes, of which StatePreparation gets some states wrong."""
    rng = np.random.default_rng(seed)
    amplitudes = rng.normal(size=32) * 10.0 ** rng.integers(-12, 1, 32) * (rng.random(32) < 0.6)
    amplitudes = amplitudes * np.exp(1j * rng.uniform(0, 7, 32) * (seed % 2))
    return Statevector(amplitudes / np.linalg.norm(amplitudes))


def test_amplitudes_of_very_different_sizes():
    states = [lopsided(seed) for seed in range(30)]
    assert min(state_fidelity(Statevector(synthesized(s)), s) for s in states) > 1 - 1e-9


@pytest.mark.parametrize("real", [True, False])
def test_a_state_too_large_to_check(real):
    amplitudes = random_statevector(2**9, seed=0).data
    amplitudes = amplitudes.real if real else amplitudes
    state = Statevector(amplitudes / np.linalg.norm(amplitudes))
    circuit = synthesized(state)
    assert state_fidelity(Statevector(circuit), state) > 1 - 1e-9
    assert circuit.count_ops()["cx"] < 2 ** (9 if real else 10)


@pytest.mark.parametrize("sampler", [line(2), AerSimulator(method="density_matrix")])
def test_initialize_and_a_box_inside_the_circuit(sampler):
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.initialize([0, 0, 1j, 0])
    with circuit.box():
        circuit.ry(Parameter("t"), 0)
    assert scores(engine_for(circuit, sampler, 20), [[0], [np.pi]]).argmax(1).tolist() == [2, 3]


def test_the_built_in_simulator_takes_a_prepared_input_as_it_was_asked_for():
    wanted, circuit = [lopsided(seed) for seed in range(30)], QuantumCircuit(5)
    circuit.rx(Parameter("t"), range(5))
    preparations = [QuantumCircuit(5) for _ in wanted]
    for preparation, state in zip(preparations, wanted, strict=True):
        preparation.prepare_state(state.reverse_qargs(), [4, 3, 2, 1, 0])
    found = SmoothedClassifier(circuit, theta=[1]).probabilities(preparations)
    expected = [state.evolve(circuit.assign_parameters([1])).probabilities() for state in wanted]
    np.testing.assert_allclose(found, expected, atol=1e-9)


# Qiskit's gates for it give a state with <XXXX> = 0.5.
AWKWARD = np.array(
    [-1e-8, -1e-4, -1e-12, -1, 1e-8, 1e-4, -1e-12, 1e-12, -1e-12, 0, 0, 1, 1, -1, -1e-12, 0]
)
AWKWARD /= np.linalg.norm(AWKWARD)
DEVICE = GenericBackendV2(4, noise_info=False, seed=0)
PRESET = generate_preset_pass_manager(backend=DEVICE, seed_transpiler=0)
PLACES = {
    "built-in": {},
    "aer": {"sampler": AerSimulator()},
    "aer by a preset": {"sampler": AerSimulator(), "pass_manager": PRESET},
    "reference": {"sampler": StatevectorSampler()},
    "device": {"sampler": DEVICE},
    "pulses": {"noise_on": "pulses", "pass_manager": PRESET},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("how", ["prepare_state", "initialize"])
@pytest.mark.parametrize("as_input", [True, False])
def test_a_preparation_gives_its_amplitudes_wherever_it_stands(place, how, as_input):
    start, body = QuantumCircuit(4), QuantumCircuit(4)
    getattr(start, how)(AWKWARD)
    body.rx(Parameter("t"), 0)
    circuit, X = (body, [start]) if as_input else (start.compose(body), None)
    classifier = SmoothedClassifier(circuit, observables="XXXX", theta=[0], seed=0, **PLACES[place])
    expected = Statevector(AWKWARD).expectation_value(Pauli("XXXX"))
    assert classifier.probabilities(X)[0, 1] == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("place", PLACES)
def test_an_inverse_preparation_undoes_its_state(place):
    circuit = QuantumCircuit(4)
    circuit.rz(Parameter("t"), 0)
    circuit.append(StatePreparation(AWKWARD).inverse(), range(4))
    classifier = SmoothedClassifier(circuit, theta=[0], seed=0, **PLACES[place])
    assert classifier.probabilities([AWKWARD])[0, 0] == pytest.approx(1)


@pytest.mark.parametrize("inverse", [False, True])
def test_a_sound_preparation_keeps_its_action_on_other_states(inverse):
    for seed in range(30):
        gate = StatePreparation(random_statevector(8, seed=seed), inverse=inverse)
        assert Operator(checked_definition(gate)).equiv(Operator(gate))
