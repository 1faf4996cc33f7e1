"""Compiling for a device, its range of rzz, its limits and its costs."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import C3XGate, RZZGate, efficient_su2
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, Statevector, random_statevector
from qiskit.transpiler import PassManager, generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeManilaV2

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._engines.device.binding import BindableCircuit
from qiskit_smoothcert._model.inputs import InputState
from tests.engines.device.support import (
    FRACTIONAL,
    Opaque,
    batch_of,
    coin,
    engine_for,
    line,
    scores,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")


def entangler(angle=None):
    circuit = QuantumCircuit(2)
    circuit.rzz(Parameter("t") if angle is None else angle, 0, 1)
    return circuit


@pytest.mark.parametrize("angle", [*np.arange(-5, 6) * np.pi / 2, -0.1, 1.0, 2.0, -2.0, 4.0, 100.0])
def test_folding_keeps_the_gate_and_stays_in_range(angle):
    bindable = BindableCircuit(entangler(), fold=True)
    drawn = bindable.circuit.assign_parameters(bindable.values(np.array([[angle]]))[0])
    for circuit in (drawn, BindableCircuit(entangler(angle), fold=True).circuit):
        assert Operator(circuit).equiv(Operator(RZZGate(angle)))
        assert all(0 <= s.params[0] <= np.pi / 2 for s in circuit.data if s.name == "rzz")


def test_folding_is_noted_and_happens_only_on_a_device():
    circuit = entangler()
    circuit.h(0)
    ((_, note, _),) = engine_for(circuit, line(2, FRACTIONAL)).info.notes
    assert "logical angles only" in note
    assert engine_for(circuit, AerSimulator()).info.notes == ()


def pulses(angle, sigma, sampler):
    options = {"noise_on": "pulses", "theta": [angle], "sigma": sigma, "shots": 3, "seed": 0}
    return SmoothedClassifier(entangler(), sampler=sampler, **options)


def test_an_rzz_pulse_must_lie_eight_sigma_inside_its_range():
    backend = line(2, FRACTIONAL)
    with pytest.warns(UserWarning, match="no weight can affect the readout"):
        (note,) = pulses(0.41, 0.05, backend).certify(None, num_samples=20).metadata["notes"]
    assert "no weight can affect the readout" in note, "and nothing is folded"
    for angle in (0.39, np.pi / 2 - 0.39, -0.8):
        with pytest.raises(ValueError, match=r"8 sigma.*rzz#0.*compile the circuit to cz"):
            pulses(angle, 0.05, backend).certify(None, num_samples=20)
    assert pulses(-0.8, 0.05, AerSimulator()).predict(None).tolist() == [0]


def test_a_pulse_is_never_folded_or_clipped():
    engine = engine_for(entangler(), line(2, FRACTIONAL), noise_on="pulses")
    assert "rx" not in engine.compiled.circuits(None).bindables[0].circuit.count_ops()
    with pytest.raises(ValueError, match="outside the device's range"):
        scores(engine, [0.1, -0.2])


def test_pulses_run_exactly_as_they_are():
    circuit = QuantumCircuit(2)
    circuit.sx([1, 1])
    circuit.rz(Parameter("t"), 1)
    engine = engine_for(circuit, line(3, FRACTIONAL), noise_on="pulses", pass_manager=PassManager())
    run = engine.compiled.circuits(None).bindables[0].circuit
    assert [step.name for step in run.data] == ["rx", "rx", "rz", "measure", "measure"]


@pytest.mark.parametrize(
    ("sampler", "named"),
    [
        (FakeManilaV2(), "native rx"),
        (line(3, FRACTIONAL), r"exactly as it is.*no cz on the qubits \[0, 2\]"),
    ],
)
def test_pulses_are_refused_where_they_cannot_run(sampler, named):
    circuit = QuantumCircuit(3)
    circuit.sx(0)
    circuit.cz(0, 2)
    with pytest.raises(ValueError, match=named):
        engine_for(circuit, sampler, noise_on="pulses")


def test_pulses_are_refused_under_twirling():
    sampler = Sampler(line(2, FRACTIONAL), {"twirling": {"enable_gates": True}})
    with pytest.raises(ValueError, match="twirling replaces"):
        engine_for(entangler(), sampler, noise_on="pulses")


def test_a_circuit_that_fits_is_not_laid_out_again():
    placed = transpile(coin(), FakeManilaV2(), initial_layout=[2])
    elsewhere = generate_preset_pass_manager(3, FakeManilaV2(), initial_layout=[4, 3, 0, 1, 2])
    for manager in (None, elsewhere):
        body = engine_for(placed, FakeManilaV2(), pass_manager=manager).compiled.base.circuit
        assert {body.find_bit(step.qubits[0]).index for step in body.data} == {2}


def test_a_pass_manager_for_another_device_is_refused():
    manager = generate_preset_pass_manager(1, line(5, FRACTIONAL))
    with pytest.raises(ValueError, match="fake_manila has no rzz"):
        engine_for(entangler(), FakeManilaV2(), pass_manager=manager)
    with pytest.raises(TypeError, match="PassManager"):
        SmoothedClassifier(entangler(), sampler=FakeManilaV2(), pass_manager=FakeManilaV2())


def test_compiling_is_repeatable_and_happens_once_for_all_states():
    class Counting(PassManager):
        def run(self, circuit):
            runs.append(circuit)
            return generate_preset_pass_manager(1, line(), seed_transpiler=0).run(circuit)

    runs, circuit = [], efficient_su2(4, entanglement="full", reps=1)
    first, second = (engine_for(circuit, FakeGuadalupeV2()).settings() for _ in range(2))
    assert first["compiled_circuit"] == second["compiled_circuit"]
    engine = engine_for(circuit, line(), 5, pass_manager=Counting())
    scores(engine, np.zeros((3, 16)), states=[random_statevector(16, seed=i) for i in range(3)])
    assert len(runs) == 1


def test_a_state_too_deep_to_prepare_is_warned_about(recwarn):
    engine = engine_for(efficient_su2(7, reps=1), FakeGuadalupeV2())
    shallow = QuantumCircuit(7)
    shallow.h(0)
    shallow.cx(0, 6)
    engine.check_states((InputState(shallow),))
    assert not recwarn
    with pytest.warns(UserWarning, match="1 of the 2 input states.*too deep.*input 1"):
        engine.check_states((InputState(shallow), InputState(random_statevector(128, seed=0))))


def test_a_state_too_deep_to_prepare_is_refused_on_a_real_device():
    sampler = Opaque(lambda pubs, shots: pytest.fail("a job was sent"))
    sampler.backend = FakeGuadalupeV2()
    clf = SmoothedClassifier(efficient_su2(7, reps=0), theta=np.zeros(14), sampler=sampler)
    with pytest.raises(ValueError, match=r"too deep.*shallow"):
        clf.certify([random_statevector(128, seed=0)], num_samples=100, budget=1000)
    validation = [random_statevector(128, seed=0)], [0]
    with pytest.raises(ValueError, match=r"too deep.*shallow"):
        clf.fit([QuantumCircuit(7)], [0], validation=validation, budget=1000)


def test_a_compiled_circuit_that_lost_its_layout_stays_on_its_qubits():
    backend = FakeGuadalupeV2()
    # The worst qubit to read is one that no preset would choose.
    errors = {qubit: each.error for (qubit,), each in backend.target["measure"].items()}
    worst = max(errors, key=errors.get)
    circuit = QuantumCircuit(backend.num_qubits, 1)
    circuit.rz(Parameter("t"), worst)
    circuit.measure(worst, 0)
    clf = SmoothedClassifier(circuit, theta=[0], sampler=NoisySimulator(backend))
    assert clf.layouts == [[worst]]
    assert clf.probabilities(None)[0, 1] == pytest.approx(errors[worst], abs=1e-6)


def test_a_wide_statevector_is_not_synthesized():
    engine = engine_for(efficient_su2(15, reps=0), FakeGuadalupeV2(), interpret=bool)
    with pytest.raises(ValueError, match="pass circuits that prepare the states"):
        engine.capacity((InputState(random_statevector(2**15, seed=0)),))


def test_cost_follows_the_published_formula():
    backend = FakeManilaV2()
    engine = engine_for(efficient_su2(3), backend, 100)
    duration = engine.compiled.base.circuit.estimate_duration(backend.target)
    duration += backend.target["reset"][0,].duration
    cost = engine.cost(batch_of(np.zeros((2, 24)), repeats=[30, 70]))
    assert engine.info.queued
    assert cost == (10_000, pytest.approx(2 + 10_000 * (250e-6 + duration), rel=1e-9))


def test_cost_counts_every_basis_and_the_preparation():
    engine = engine_for(efficient_su2(3), FakeManilaV2(), 100, observables=["ZZZ", "XXX"])
    plain = engine.cost(batch_of(np.zeros(24), repeats=50))
    prepared = engine.cost(batch_of(np.zeros(24), repeats=50, states=[random_statevector(8, 0)]))
    assert plain.executions == prepared.executions == 10_000
    assert 2 + 10_000 * 250e-6 < plain.seconds < prepared.seconds


@pytest.mark.parametrize("sampler", [None, AerSimulator(), StatevectorSampler()])
def test_a_simulator_has_no_queue_and_no_cost(sampler):
    engine = engine_for(coin(), sampler)
    assert (engine.info.queued, engine.cost(batch_of([0]))) == (False, None)


def test_a_job_stays_within_executions_payload_and_time():
    def allowed(engine):
        compiled = engine.compiled
        sent = compiled.circuits(None).bindables
        rows = compiled.adapter.device._max_rows_allowed(sent, compiled.shots)
        assert engine.capacity(None)[0] <= rows
        return rows

    assert allowed(engine_for(coin(), line(), 1000)) == 10_000
    many = QuantumCircuit(1)
    for weight in ParameterVector("w", 200):
        many.ry(weight, 0)
    assert 100e6 < allowed(engine_for(many, line(), 1)) * 200 * 10.25 <= 300e6
    slow = coin()
    slow.delay(10, 0, unit="ms")
    engine = engine_for(slow, FakeManilaV2(), 1000)
    seconds = engine.cost(batch_of([0], repeats=allowed(engine))).seconds
    assert 1.5 * 3600 < seconds <= 3 * 3600
    assert 90 < engine.cost(batch_of([0], repeats=engine.capacity(None)[0])).seconds <= 180
    assert engine_for(slow, FakeManilaV2(), 100_000).capacity(None)[0] == 1
    with pytest.raises(ValueError, match="lower shots"):
        engine_for(coin(), line(), 10**7, observables=["X", "Z"])


def test_a_preparation_avoids_a_broken_link():
    ring = [[0, 1], [1, 2], [2, 3], [3, 0]]
    backend = GenericBackendV2(4, coupling_map=ring, seed=0)
    backend.target["cx"][0, 1].error = 1.0
    bell = InputState(Statevector([0.6, 0, 0, 0.8]))
    placed = transpile(efficient_su2(2, reps=0), backend, initial_layout=[0, 1])
    assert engine_for(placed, backend).compiled.circuits(bell).fidelity > 0.9


def test_large_states_are_costed_without_compiling_each():
    engine = engine_for(efficient_su2(9, reps=0), FakeGuadalupeV2(), interpret=bool)
    states = [random_statevector(2**9, seed=seed) for seed in range(20)]
    batch = batch_of(np.zeros((20, 18)), states=states)
    estimate = engine.cost(batch).seconds - 2
    assert len(engine.compiled._by_state) == 1
    compiled = engine.compiled.circuits(batch.states[0]).seconds
    assert estimate == pytest.approx(20 * 1000 * compiled, rel=0.05)


@pytest.mark.filterwarnings("ignore:.*QubitProperties")
@pytest.mark.parametrize("where", ["pulses", "device", "simulator"])
@pytest.mark.parametrize("controls", ["111", "101"])
def test_a_preset_takes_no_qubit_of_an_input_state_for_an_ancilla(where, controls):
    circuit = QuantumCircuit(6, 1)
    circuit.append(C3XGate(ctrl_state=controls), range(4))
    circuit.ry(Parameter("t"), 3)
    circuit.measure(3, 0)
    backend = GenericBackendV2(6, noise_info=False, seed=0)
    options = {
        "pulses": {"noise_on": "pulses"},
        "device": {"sampler": backend, "shots": 8},
        "simulator": {"sampler": AerSampler(), "shots": 8},
    }[where]
    preset = generate_preset_pass_manager(backend=backend, seed_transpiler=0)
    classifier = SmoothedClassifier(circuit, theta=[0], pass_manager=preset, **options)
    states = [Statevector.from_label(f"{idle}0{controls}") for idle in ("00", "01", "10", "11")]
    np.testing.assert_allclose(classifier.probabilities(states), [[0, 1]] * 4, atol=1e-9)
