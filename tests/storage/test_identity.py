"""Two experiments whose scores differ never have one identity."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Delay, Parameter, ParameterVector
from qiskit.circuit.library import HamiltonianGate, UnitaryGate
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector, random_unitary
from qiskit.transpiler import InstructionProperties
from qiskit_aer.noise import NoiseModel, RelaxationNoisePass, amplitude_damping_error

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert.training import sweep
from tests.classifiers import rotation

W, FEATURE = ParameterVector("w", 3), Parameter("x")
ANGLES = [
    lambda a, b: a, lambda a, b: -a, lambda a, b: a + b, lambda a, b: a * b, lambda a, b: abs(a),
    lambda a, b: abs(a * b), lambda a, b: abs(a) * b, lambda a, b: a.sign() * b,
    lambda a, b: a * abs(a), lambda a, b: a**2, lambda a, b: a.sin(), lambda a, b: abs(a - 5) + b,
    lambda a, b: 5 - a + b, lambda a, b: a + 1e-6, lambda a, b: a * (1 + 1e-6),
]  # fmt: skip
KINDS = ["rx", "ry", "rz", "crx", "rzz", "cx", "unitary", "evolution", "delay", "controlled"]


@dataclass(frozen=True)
class Step:
    kind: int
    angle: int
    first: int
    second: int
    qubit: int
    matrix: int


@dataclass(frozen=True)
class Experiment:
    """Each number picks one of a few choices."""

    steps: tuple[Step, ...]
    readout: int
    damping: int
    noisy_gate: int
    misread: int
    relaxation: int
    theta: int
    row: int


STEP_CHOICES = {
    "kind": len(KINDS),
    "angle": len(ANGLES),
    "first": 3,
    "second": 4,
    "qubit": 2,
    "matrix": 3,
}
CHOICES = {
    "readout": 4,
    "damping": 3,
    "noisy_gate": 2,
    "misread": 3,
    "relaxation": 3,
    "theta": 9,
    "row": 9,
}


def drawn(choices, rng):
    return {name: int(rng.integers(count)) for name, count in choices.items()}


def changed(given, choices, rng):
    for name, count in choices.items():
        yield replace(given, **{name: int(getattr(given, name) + rng.integers(1, count)) % count})


def neighbours(experiment, rng):
    """One experiment for each thing that can be changed."""
    yield from changed(experiment, CHOICES, rng)
    for place, own in enumerate(steps := experiment.steps):
        for step in changed(own, STEP_CHOICES, rng):
            yield replace(experiment, steps=(*steps[:place], step, *steps[place + 1 :]))


def circuit_of(steps):
    circuit = QuantumCircuit(2)
    circuit.ry(FEATURE + W[0], 0)
    circuit.ry(W[1] - W[2], 1)
    for step in steps:
        kind, qubits = KINDS[step.kind], [step.qubit, 1 - step.qubit]
        angle = ANGLES[step.angle](W[step.first], [*W, FEATURE][step.second])
        if kind == "unitary":
            circuit.unitary(random_unitary(4, seed=step.matrix), qubits)
        elif kind == "controlled":
            circuit.append(UnitaryGate(random_unitary(2, seed=step.matrix)).control(), qubits)
        elif kind == "evolution":
            circuit.append(HamiltonianGate(Pauli("Y").to_matrix(), 1 + step.matrix), qubits[:1])
        elif kind == "delay":
            circuit.delay(160 * (1 + step.matrix), step.qubit)
        elif kind == "cx":
            circuit.cx(*qubits)
        else:
            getattr(circuit, kind)(angle, *qubits[: len(kind) - 1])
    circuit.rx(0.4, [0, 1])
    return circuit


def noise_of(experiment):
    noise = NoiseModel()
    if experiment.damping:
        error = amplitude_damping_error(experiment.damping / 20)
        noise.add_all_qubit_quantum_error(error, ["rx", "ry"][experiment.noisy_gate])
    if chance := experiment.misread / 20:
        noise.add_readout_error([[1, 0], [chance, 1 - chance]], [0])
    if t1 := experiment.relaxation * 1e-6:
        noise._custom_noise_passes.append(RelaxationNoisePass([t1] * 2, [t1] * 2, 1e-9, Delay))
    return None if noise.is_ideal() else NoisySimulator(noise)


def scores_and_identity(experiment, path):
    readout = [
        {"interpret": lambda b: b & 1}, {"interpret": lambda b: b >> 1},
        {"observables": "ZX"}, {"observables": SparsePauliOp(["ZX", "II"], [1, 1e-6])},
    ][experiment.readout]  # fmt: skip
    classifier = SmoothedClassifier(
        circuit_of(experiment.steps),
        input_params=[FEATURE],
        theta=np.random.default_rng(experiment.theta).uniform(-7, 7, 3),
        sampler=noise_of(experiment),
        shots=None,
        seed=0,
        **readout,
    )
    path.unlink(missing_ok=True)
    scores = classifier.probabilities([[experiment.row - 4.5]], journal=path)
    return scores, json.loads(path.read_text().splitlines()[0])["parts"][0]["identity"]


@pytest.mark.filterwarnings("ignore::qiskit_smoothcert.SmoothCertWarning")
@pytest.mark.parametrize("seed", range(6))
def test_whenever_one_change_moves_the_exact_scores_it_moves_the_identity(seed, tmp_path):
    rng, path, moved = np.random.default_rng(seed), tmp_path / "run.journal", 0
    for _ in range(2):
        steps = tuple(Step(**drawn(STEP_CHOICES, rng)) for _ in range(4))
        first = Experiment(steps, **drawn(CHOICES, rng))
        if seed % 2:  # With noise, the engine describes the circuit a second time.
            first = replace(first, damping=0, misread=0, relaxation=0)
        scores, identity = scores_and_identity(first, path)
        assert scores_and_identity(first, path)[1] == identity
        for second in neighbours(first, rng):
            other_scores, other_identity = scores_and_identity(second, path)
            if not np.allclose(scores, other_scores, rtol=0, atol=1e-9):
                moved += 1
                assert other_identity != identity, (first, second)
    assert moved > 10


def test_no_two_angles_share_a_fingerprint():
    circuits = (circuit_of([Step(0, angle, 0, 1, 0, 0)]) for angle in range(len(ANGLES)))
    found = {SmoothedClassifier(circuit).fingerprint for circuit in circuits}
    assert len(found) == len(ANGLES)


def evolved(time, **options):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    circuit.append(HamiltonianGate(Pauli("Y").to_matrix(), time), [0])
    return circuit, SmoothedClassifier(circuit, theta=[0.2], seed=0, **options)


def test_the_estimators_cache_tells_matrices_apart():
    estimator = SmoothedEstimator(0.01, seed=0)
    for time in (0.1, 0.8, 0.1):
        circuit, _ = evolved(time)
        truth = Statevector(circuit.assign_parameters([0.2])).expectation_value(Pauli("X")).real
        band = estimator.run([(circuit, "X", [0.2])]).result()[0].data
        assert band.lower <= truth <= band.upper


KEEPERS = {
    "journal": lambda clf, path: clf.certify(None, num_samples=40, journal=path),
    "checkpoint": lambda clf, path: clf.fit(None, [0], iterations=2, checkpoint=path),
    "sweep": lambda clf, path: sweep(
        clf, None, [0], (None, [0]), trials=1, storage=path, iterations=2
    ),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_each_kind_of_file_refuses_another_matrix(keeper, tmp_path):
    for _ in range(2):
        KEEPERS[keeper](evolved(0.1)[1], tmp_path / "file")
    with pytest.raises(ValueError, match="differs in circuit"):
        KEEPERS[keeper](evolved(0.8)[1], tmp_path / "file")


def test_certificates_verify_only_against_their_own_matrix(tmp_path):
    file, model = tmp_path / "certificates.json", tmp_path / "model.json"
    evolved(0.1)[1].certify(None, num_samples=40).save(file)
    for time, status in [(0.1, 0), (0.8, 1)]:
        evolved(time)[1].save(model)
        assert main(["verify", str(file), "--model", str(model)]) == status


@pytest.mark.parametrize("keeper", ["journal", "checkpoint"])
def test_heads_that_agree_on_the_probes_are_told_apart_on_what_occurred(keeper, tmp_path):
    def classifier(width):
        def head(scores):
            inside = np.abs(scores[:, 0] - np.cos(0.35) ** 2) < width
            return np.column_stack([inside, ~inside]).astype(float)

        return rotation(0.7, sigma=1e-6, head=head)

    assert classifier(1e-5).fingerprint == classifier(0).fingerprint
    for _ in range(2):
        KEEPERS[keeper](classifier(1e-5), tmp_path / "file")
    with pytest.raises(ValueError, match="differs in head"):
        KEEPERS[keeper](classifier(0), tmp_path / "file")


def test_wide_readouts_that_agree_on_the_probes_are_told_apart_on_what_occurred(tmp_path):
    def classifier(special):
        circuit = QuantumCircuit(22)
        circuit.ry(Parameter("w"), 0)
        circuit.x([3, 4, 9, 17, 20])

        def interpret(outcome):
            return int(outcome == special)

        options = {"theta": [0.1], "shots": 3, "seed": 0}
        return SmoothedClassifier(circuit, interpret=interpret, num_classes=2, **options)

    occurs = sum(1 << bit for bit in [3, 4, 9, 17, 20])
    first, second = classifier(occurs), classifier(occurs + 64)
    assert first.fingerprint == second.fingerprint
    for _ in range(2):
        assert KEEPERS["journal"](first, tmp_path / "file").data.label == 1
    with pytest.raises(ValueError, match="differs in interpret"):
        KEEPERS["journal"](second, tmp_path / "file")


def test_a_classifier_with_noise_runs_only_once_its_sampler_is_chosen(tmp_path):
    (noise := NoiseModel()).add_all_qubit_readout_error([[0, 1], [1, 0]])
    rotation(0.2, sampler=NoisySimulator(noise)).save(path := tmp_path / "model.json")
    loaded = SmoothedClassifier.load(path)
    loaded.with_options(sigma=0.05).save(again := tmp_path / "again.json")
    for waiting in (loaded, loaded.with_options(shots=9), SmoothedClassifier.load(again)):
        for call in (waiting.predict, waiting.certify, waiting.probabilities, waiting.certify_bare):
            with pytest.raises(ValueError, match="sampler="):
                call(None)
    assert loaded.with_options(sampler=None).predict(None) == [0]
    assert SmoothedClassifier.load(path, sampler=NoisySimulator(noise)).predict(None) == [1]


def test_a_loaded_classifier_keeps_the_qubit_that_its_pass_manager_chose(tmp_path):
    backend = GenericBackendV2(4, ["rz", "sx", "x", "cz"], seed=1)
    backend.target.update_instruction_properties("measure", (3,), InstructionProperties(1e-6, 0.2))
    compiler = generate_preset_pass_manager(1, backend, initial_layout=[3])
    rotation(0.0, sampler=NoisySimulator(backend), pass_manager=compiler).save(tmp_path / "file")
    loaded = SmoothedClassifier.load(tmp_path / "file", sampler=NoisySimulator(backend))
    assert loaded.layouts == [[3]]
    assert loaded.probabilities(None)[0, 1] == pytest.approx(0.2, abs=0.005)


def test_an_argument_that_a_sampler_keeps_under_another_name_counts(tmp_path):
    class Drifting(StatevectorSampler):
        def __init__(self, drift):
            super().__init__(seed=np.random.default_rng(0))
            self.offset = drift

    for _ in range(2):
        KEEPERS["journal"](rotation(0.2, sampler=Drifting(0.0), shots=1), tmp_path / "file")
    with pytest.raises(ValueError, match="differs in engine details"):
        KEEPERS["journal"](rotation(0.2, sampler=Drifting(0.3), shots=1), tmp_path / "file")
