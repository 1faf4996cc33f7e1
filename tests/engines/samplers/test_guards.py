"""Ways in which a sampler gives a plausible but wrong result, each with its guard."""

import copy
import json
import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import MCPhaseGate, RYGate, get_standard_gate_name_mapping
from qiskit.primitives import BackendSamplerV2, BitArray, StatevectorEstimator, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import random_unitary
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.server_side import Sampler as ServerSideSampler

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler
from qiskit_smoothcert._engines.samplers.choose import adapt
from tests.engines.device.support import (
    Opaque,
    Wrapper,
    coin,
    engine_for,
    exact,
    line,
    scores,
    tuned_aer,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")


def server_side(backend, options):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return ServerSideSampler(backend, options)


class Subclass(StatevectorSampler):
    def run(self, pubs, *, shots=None):
        return super().run(pubs, shots=shots)


class FewCircuits(AerSimulator):
    max_circuits = 2


def seeded(backend):
    backend.set_options(seed_simulator=7)
    return backend


SEEDED = {
    "statevector": lambda: StatevectorSampler(seed=7),
    "subclass": lambda: Subclass(seed=7),
    "wrapped statevector": lambda: Wrapper(Wrapper(StatevectorSampler(seed=7))),
    "aer": lambda: AerSampler(seed=7),
    "tuned aer": lambda: tuned_aer(seed=7),
    "wrapped aer": lambda: Wrapper(AerSampler(options={"run_options": {"seed_simulator": 7}})),
    "aer backend": lambda: AerSimulator(seed_simulator=7),
    "basic": lambda: seeded(BasicSimulator()),
    "generic backend": lambda: seeded(line(2)),
    "backend sampler": lambda: BackendSamplerV2(backend=line(2), options={"seed_simulator": 7}),
    "split runs": lambda: BackendSamplerV2(backend=FewCircuits(), options={"seed_simulator": 7}),
    "runtime": lambda: Sampler(line(2), {"simulator": {"seed_simulator": 7}}),
}
every_seeded_sampler = pytest.mark.parametrize("make", SEEDED.values(), ids=SEEDED)


def tosses(adapter, circuit, rows, shots, seed):
    bindable, table = adapter.prepare(circuit), np.full((rows, 1), np.pi / 2)
    parts = adapter.run(bindable, table, shots, np.random.default_rng(seed))
    return np.concatenate([part["meas"][..., 0] for part in parts])


def measured_coin():
    circuit = QuantumCircuit(1)
    circuit.sx(0)
    circuit.rz(Parameter("t"), 0)
    circuit.sx(0)
    circuit.measure_all()
    return circuit


@every_seeded_sampler
def test_shots_are_reproducible_and_never_replayed(make):
    adapter = adapt(make())
    first, other, again = (tosses(adapter, measured_coin(), 4, 64, seed) for seed in (1, 2, 1))
    assert len(np.unique([*first, *other], axis=0)) == 8
    np.testing.assert_array_equal(first, again)


@every_seeded_sampler
def test_a_fair_coin_abstains(make):
    options = {"theta": [np.pi / 2], "sigma": 0.01, "shots": 101, "seed": 0, "draws_per_job": 3}
    clf = SmoothedClassifier(coin(), sampler=make(), **options)
    result = clf.certify(None, num_samples=24)
    assert result.data.abstained.all()
    assert result.data.counts.min() >= 4


def test_inputs_of_one_batch_have_shots_of_their_own_in_local_mode():
    engine = engine_for(coin(), SEEDED["runtime"](), 2000)
    found = scores(engine, [[np.pi / 2]] * 3, states=[QuantumCircuit(1)] * 3)
    assert len(set(found[:, 0])) > 1


def noisy():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), "sx")
    return noise


@pytest.mark.parametrize("cause", ["noise", "collapse", "collapse on our own simulator"])
def test_many_shots_do_not_run_into_the_next_rows(cause):
    circuit = measured_coin()
    if cause == "noise":
        adapter = adapt(AerSimulator(method="statevector", noise_model=noisy()))
    else:
        circuit.x(0)
        circuit.measure(0, 0)
        adapter = engine_for(circuit, tuned_aer() if cause == "collapse" else None).compiled.adapter
    bits = tosses(adapter, circuit, 2, 2500, 0)
    assert bits.shape == (2, 2500)
    assert np.mean(bits[0, 2113:] == bits[1, :387]) < 0.65


AER_UNDERNEATH = {
    "none": lambda: None,
    "aer": tuned_aer,
    "runtime": lambda: Sampler(AerSimulator()),
    "wrapper": lambda: Wrapper(AerSampler(seed=1)),
    "opaque": lambda: Opaque(AerSampler().run),
}


@pytest.mark.parametrize("make", AER_UNDERNEATH.values(), ids=AER_UNDERNEATH)
def test_aer_is_made_to_bind_controlled_rotations(make):
    gates = get_standard_gate_name_mapping()
    angles = iter(ParameterVector("v", 15))
    circuit = QuantumCircuit(3)
    names = ["crx", "cry", "crz", "cp", "cu1", "cu3", "cu"]
    for index, gate in enumerate(
        [
            *(gates[n].base_class(*(next(angles) for _ in gates[n].params)) for n in names),
            MCPhaseGate(next(angles), 2),
            RYGate(next(angles)).control(1, ctrl_state=0, annotated=False),
        ]
    ):
        circuit.unitary(random_unitary(8, seed=index), range(3))
        circuit.append(gate, range(gate.num_qubits))
    circuit.h(range(3))
    # Each row turns one gate, so that no other can hide its being ignored.
    rows = 2.5 * np.eye(circuit.num_parameters)
    expected = [exact(circuit, row).probabilities() for row in rows]
    np.testing.assert_allclose(scores(engine_for(circuit, make(), 2000), rows), expected, atol=0.06)


@pytest.mark.parametrize("make", [*AER_UNDERNEATH.values(), line, StatevectorSampler])
@pytest.mark.parametrize("weight", ["absent", "dropped", "unmeasured"])
def test_every_row_is_run_when_no_parameter_matters(make, weight):
    circuit = QuantumCircuit(2, 1)
    circuit.x(0)
    if weight == "dropped":
        circuit.rz(Parameter("t"), 0)
    if weight == "unmeasured":
        circuit.ry(Parameter("t"), 1)
    circuit.measure(0, 0)
    rows = np.zeros((3, circuit.num_parameters))
    assert scores(engine_for(circuit, make(), 4), rows).tolist() == [[0, 1]] * 3


def test_cry_at_pi_reads_three():
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cry(Parameter("t"), 0, 1)
    clf = SmoothedClassifier(circuit, theta=[np.pi], sampler=AerSampler(), shots=8, seed=0)
    assert clf.predict(None).tolist() == [3]


class Forgetful(BasicSimulator):
    """Reports counts only, which BackendSamplerV2 reads as all zeros."""

    def run(self, circuits, **options):
        return super().run(circuits, **options | {"memory": False})


def altered(change):
    """An honest sampler whose bits are then changed."""

    def run(pubs, shots):
        job = StatevectorSampler(seed=rng).run(pubs, shots=shots)
        for bits in job.result()[0].data.values():
            bits._array = change(bits.array)
        return job

    rng = np.random.default_rng(0)
    return Opaque(run)


@pytest.mark.parametrize(
    ("sampler", "fault"),
    [
        (Opaque(StatevectorSampler(seed=1).run), "every row"),
        (Opaque(AerSampler(seed=1).run), "every job"),
        (
            altered(lambda a: np.random.default_rng(0).integers(0, 2, a.shape, "u1")),
            "do not follow",
        ),
        (Forgetful(), "memory=True"),
    ],
)
def test_an_unknown_sampler_that_fails_the_coin_toss_is_refused(sampler, fault):
    with pytest.raises(ValueError, match=fault):
        scores(engine_for(coin(), sampler, 1), [np.pi / 2])


def test_an_unknown_sampler_may_sort_its_shots():
    engine = engine_for(coin(), altered(lambda bits: np.sort(bits, axis=1)), 10)
    assert scores(engine, [np.pi]).tolist() == [[0, 1]]


def test_an_unknown_sampler_is_probed_once_and_not_before_there_is_work():
    spy = Wrapper(AerSampler())
    engine = engine_for(coin(), Opaque(spy.run), 10)
    assert not spy.jobs
    scores(engine, [0]), scores(engine, [0])
    assert [job[0][0].name for job in spy.jobs] == ["replay_probe"] * 2 + ["smoothcert"] * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda bits: BitArray(np.repeat(bits.array, 2, axis=1), 1),
        lambda bits: bits.reshape(1, bits.size),
        lambda bits: BitArray(bits.array, 2),
        lambda bits: bits.array.astype(complex),
    ],
)
def test_a_result_of_another_shape_is_an_error(change):
    class Faulty(StatevectorSampler):
        def _run_pub(self, pub):
            result = super()._run_pub(pub)
            result.data._data["meas"] = change(result.data.meas)
            return result

    with pytest.raises(RuntimeError, match="the sampler returned"):
        scores(engine_for(coin(), Faulty(), 10), [[0], [1]])


@pytest.mark.parametrize("shots", [1, 101, 192])
def test_twirling_takes_exactly_the_shots(shots):
    sampler = Sampler(line(2), {"twirling": {"enable_gates": True, "enable_measure": True}})
    assert scores(engine_for(coin(), sampler, shots), [[0], [np.pi]]).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("make", [lambda: None, StatevectorSampler, line])
def test_an_angle_that_is_not_finite(make):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t").log(), 0)
    for value in (np.nan, -1, 0):
        with pytest.raises(ValueError, match="not finite"):
            scores(engine_for(circuit, make()), [value])


def dynamic():
    circuit = QuantumCircuit(1, 1)
    circuit.ry(Parameter("t"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(0)
    return circuit


def resetting():
    circuit = coin()
    circuit.reset(0)
    return circuit


def scrambling(num_qubits):
    circuit = QuantumCircuit(num_qubits, 1)
    circuit.ry(Parameter("t"), range(num_qubits))
    circuit.cx(range(num_qubits // 2), range(num_qubits // 2, num_qubits))
    circuit.measure(0, 0)
    return circuit


@pytest.mark.parametrize(
    ("circuit", "make", "named"),
    [
        (resetting(), StatevectorSampler, "reset"),
        (dynamic(), StatevectorSampler, "control flow"),
        (scrambling(40), StatevectorSampler, "40 qubits"),
        (scrambling(40), lambda: None, "bond dimension of 2..20.*pass a device"),
        (scrambling(6), line, "6 qubits but"),
        (dynamic(), line, "if_else"),
        (dynamic(), lambda: AerSimulator(runtime_parameter_bind_enable=True), "crashes"),
        (coin(), lambda: AerSimulator(noise_model=NoiseModel(["cx"])), "cannot be written"),
        (coin(), lambda: Sampler(line(), {"execution": {"init_qubits": False}}), "init_qubits"),
        (coin(), lambda: Sampler(line(), {"simulator": {"angle_decimals": 0}}), "rounds"),
        (
            coin(),
            lambda: BackendSamplerV2(backend=line(), options={"run_options": {"meas_level": 1}}),
            "classified bits",
        ),
        (
            dynamic(),
            lambda: Sampler(FakeManilaV2(), {"dynamical_decoupling": {"enable": True}}),
            "decoupling",
        ),
    ],
)
def test_what_cannot_run_is_refused_before_any_job(circuit, make, named):
    with pytest.raises(ValueError, match=named):
        engine_for(circuit, make())


@pytest.mark.parametrize("sampler", ["ibm_fez", StatevectorSampler, StatevectorEstimator()])
def test_only_samplers_and_backends(sampler):
    with pytest.raises(TypeError, match="BaseSamplerV2 or a BackendV2"):
        engine_for(coin(), sampler)


@pytest.mark.parametrize(
    "hold",
    [
        lambda sampler: sampler,
        lambda sampler: Wrapper(Wrapper(sampler)),
        lambda sampler: Wrapper([AerSampler(), sampler]),
        lambda sampler: Opaque(sampler.run),
        lambda sampler: SmoothedSampler(sampler, 0.1),
    ],
)
def test_the_server_side_sampler_is_refused_by_name(hold):
    with pytest.raises(ValueError, match=r"server_side\.Sampler.*qiskit_ibm_runtime\.Sampler"):
        engine_for(coin(), hold(server_side(AerSimulator(), None)))


def snapshot(thing):
    backend = getattr(thing, "_backend", None)
    options = getattr(thing, "options", None)
    getattr(thing, "target", None)  # Some backends build it on first use.
    return repr(vars(thing)), repr(options), backend and snapshot(backend)


@pytest.mark.parametrize("name", [name for name in SEEDED if "wrapped" not in name])
def test_the_users_objects_are_not_changed(name):
    sampler, circuit = SEEDED[name](), coin()
    before, original = snapshot(sampler), copy.deepcopy(circuit)
    scores(engine_for(circuit, sampler, 5), [1])
    assert (snapshot(sampler), circuit) == (before, original)


def test_aer_options_reach_the_simulator_unchanged():
    class Recording(AerSimulator):
        def run(self, circuits, **options):
            seen.append({**self.options, **options})
            return AerSimulator().run(circuits, **options)

    seen = []
    gpu = {"device": "GPU", "cuStateVec_enable": True, "batched_shots_gpu": True}
    given = {"run_options": {"precision": "single"}}
    scores(engine_for(coin(), AerSampler.from_backend(Recording(**gpu), options=given), 5), [0])
    assert seen[0].items() >= {**gpu, "precision": "single", "fusion_threshold": None}.items()


@every_seeded_sampler
def test_settings_are_plain_and_the_same_for_an_equal_sampler(make):
    first, second = (engine_for(coin(), make(), 5) for _ in range(2))
    scores(second, [1])
    assert json.loads(json.dumps(first.settings())) == second.settings()


def test_settings_follow_the_noise_model():
    stronger = noisy()
    stronger.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "rz")
    same, again, other = (
        engine_for(coin(), AerSimulator(noise_model=noise)).settings()
        for noise in (noisy(), noisy(), stronger)
    )
    assert same == again != other
