"""Whatever changes a sampler's exact probabilities changes its settings or its details."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Delay, Gate, Parameter
from qiskit.circuit.library import RXGate, RYGate
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import PauliLindbladMap, SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import LocalNoisePass, NoiseModel, QuantumError, RelaxationNoisePass
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from samplomatic import Tag

from qiskit_smoothcert import NoisySimulator, SmoothedSampler
from qiskit_smoothcert._engines.samplers.choose import adapt
from tests.engines.device.support import Opaque, Wrapper, line
from tests.engines.samplers.test_guards import SEEDED, measured_coin, noisy, tosses

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")
SHOTS = 2000


def waiting(duration=10, unit="us", *, in_block=False):
    """Reads 1 with probability exp(-duration / T1)."""
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.rz(Parameter("t"), 0)
    if in_block:
        with circuit.for_loop(range(1)):
            circuit.delay(duration, 0, unit=unit)
    else:
        circuit.delay(duration, 0, unit=unit)
    circuit.measure_all()
    return circuit


def with_pass(noise_pass):
    model = NoiseModel()
    model._custom_noise_passes.append(noise_pass)
    return model


def relaxing(t1):
    return with_pass(RelaxationNoisePass([t1], [t1], op_types=Delay))


def misreading(chance):
    model = NoiseModel()
    model.add_all_qubit_readout_error([[1, 0], [chance, 1 - chance]])
    return model


def with_options(backend, **options):
    backend.set_options(**options)
    return backend


def after_a_run(backend):
    backend.run(waiting().assign_parameters([0]), shots=1).result()
    return backend


def details(sampler, circuit=None):
    return list(adapt(sampler).details([circuit or waiting()]))


def assert_told_apart(cases, circuit=None):
    """Each case is a sampler and its exact chance of a 1. Their settings alone are equal."""
    circuit = circuit or waiting()
    assert len({json.dumps(adapt(sampler).settings()) for sampler, _ in cases}) == 1
    assert len({repr(details(sampler, circuit)) for sampler, _ in cases}) == len(cases)
    for sampler, chance in cases:
        found = tosses(adapt(sampler), circuit, 1, SHOTS, 0).mean()
        assert found == pytest.approx(chance, abs=0.05)


ORDINARY = {
    **{name: make for name, make in SEEDED.items() if name != "split runs"},
    "fake": FakeManilaV2,
    "fake after a run": lambda: after_a_run(FakeManilaV2()),
    "generic after a run": lambda: after_a_run(GenericBackendV2(2, seed=0)),
    "from a backend": lambda: AerSimulator.from_backend(FakeManilaV2()),
    "threads": lambda: AerSimulator(max_parallel_threads=1, fusion_enable=False, shots=5),
    "noise model": lambda: AerSimulator(noise_model=noisy()),
    "idle pass": lambda: AerSimulator(noise_model=relaxing(1e-5)),
    "noisy simulator": lambda: NoisySimulator(FakeManilaV2()),
    "noisy simulator of a model": lambda: NoisySimulator(noisy()),
    "smoothed": lambda: SmoothedSampler(AerSimulator(), 0.1),
    "runtime tags": lambda: Sampler(line(2), {"environment": {"job_tags": ["a"]}}),
}


@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_sampler_has_no_details(make):
    assert details(make(), measured_coin()) == []


HOLDERS = {
    "aer": lambda model: AerSimulator(noise_model=model),
    "run option": lambda model: AerSampler(options={"run_options": {"noise_model": model}}),
    "backend sampler": lambda model: BackendSamplerV2(backend=AerSimulator(noise_model=model)),
    "runtime": lambda model: Sampler(AerSimulator(noise_model=model)),
    "noisy simulator": NoisySimulator,
    "fake": lambda model: with_options(FakeManilaV2(), noise_model=model),
    "wrapper": lambda model: Wrapper(AerSampler.from_backend(AerSimulator(noise_model=model))),
    "opaque": lambda model: Opaque(AerSampler.from_backend(AerSimulator(noise_model=model)).run),
    "smoothed": lambda model: SmoothedSampler(AerSimulator(noise_model=model), 0),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_the_t1_of_a_pass(hold):
    assert_told_apart([(hold(relaxing(t1)), np.exp(-1e-5 / t1)) for t1 in (1e-5, 4e-5)])
    assert details(hold(relaxing(1e-5))) == details(hold(relaxing(1e-5)))


def test_a_pass_acts_inside_a_block():
    cases = [(AerSimulator(noise_model=relaxing(t1)), np.exp(-1e-5 / t1)) for t1 in (1e-5, 4e-5)]
    assert_told_apart(cases, waiting(in_block=True))


def test_a_pass_that_adds_gates():
    def turning(angle):
        return with_pass(LocalNoisePass(lambda *_: RXGate(angle), op_types=Delay))

    cases = [(AerSimulator(noise_model=turning(a)), np.cos(a / 2) ** 2) for a in (1, 2)]
    assert_told_apart(cases)


def test_a_pass_acts_on_the_delays_of_decoupling():
    decoupled = {"dynamical_decoupling": {"enable": True}}
    first, second = (
        details(Sampler(AerSimulator(noise_model=relaxing(t1)), decoupled), measured_coin())
        for t1 in (1e-5, 4e-5)
    )
    assert first != second


@pytest.mark.parametrize(
    ("noise", "cause"),
    [
        (lambda gate, _: RYGate(float(gate.params[0])), "unbound angles"),
        (lambda gate, _: None if gate.is_parameterized() else RYGate(1), "values of angles"),
        (lambda *_: RYGate(np.random.default_rng().random()), "random"),
    ],
)
def test_a_pass_that_cannot_be_described_is_refused(noise, cause):
    model = with_pass(LocalNoisePass(noise, op_types=type(waiting().data[1].operation)))
    with pytest.raises(ValueError, match=f"{cause}.*add_quantum_error"):
        details(AerSimulator(noise_model=model))


@pytest.mark.parametrize("first", [lambda backend: backend, after_a_run])
def test_the_users_model_on_a_fake_backend(first):
    assert_told_apart(
        [(with_options(first(FakeManilaV2()), noise_model=misreading(p)), 1 - p) for p in (0, 0.5)]
    )


def test_an_error_added_to_a_fake_backends_own_model():
    changed = after_a_run(FakeManilaV2())
    changed.options.noise_model.add_readout_error([[1, 0], [1, 0]], [0], warnings=False)
    plain = FakeManilaV2()
    assert_told_apart([(plain, 1 - plain.target["measure"][0,].error), (changed, 0)], waiting(0))


@pytest.mark.parametrize("make", [FakeManilaV2, lambda: GenericBackendV2(2, seed=0)])
def test_a_fake_backends_first_run_changes_nothing(make):
    before, after = adapt(make()), adapt(after_a_run(make()))
    assert before.settings() == after.settings()
    assert list(after.details([waiting()])) == []
    np.testing.assert_array_equal(*(tosses(a, waiting(), 2, SHOTS, 0) for a in (before, after)))


def test_a_model_that_a_fake_backends_first_run_will_overwrite():
    fresh, used = (
        BackendSamplerV2(backend=with_options(backend, noise_model=misreading(1)))
        for backend in (FakeManilaV2(), after_a_run(FakeManilaV2()))
    )
    kept = 1 - FakeManilaV2().properties().qubit_property(0, "prob_meas0_prep1")[0]
    assert_told_apart([(fresh, kept), (used, 0)], waiting(0))


def test_the_dt_of_a_delay():
    def stretched(factor):
        backend = FakeManilaV2()
        backend.target.dt *= factor
        survives = np.exp(-160_000 * backend.target.dt / backend.target.qubit_properties[0].t1)
        error = backend.target["measure"][0,].error
        return backend, error + (1 - 2 * error) * survives

    assert_told_apart([stretched(1), stretched(4)], waiting(160_000, "dt"))


def test_an_error_whose_gate_is_only_named():
    def model(angle):
        gate, noise = Gate("slip", 1, []), NoiseModel()
        gate.definition = QuantumCircuit(1).compose(RXGate(angle))
        noise.add_all_qubit_quantum_error(error := QuantumError([(gate, 1)]), "x")
        assert SuperOp(error) == SuperOp(RXGate(angle))
        return noise

    first, second = (NoisySimulator(model(angle)) for angle in (1, 2))
    assert adapt(first).settings() == adapt(second).settings()
    assert details(first) != details(second)


def test_the_initial_state_of_the_basic_simulator():
    circuit = QuantumCircuit(1)
    circuit.rz(Parameter("t"), 0)
    circuit.measure_all()
    starting = [
        (with_options(BasicSimulator(), initial_statevector=np.array([a, b], dtype=complex)), b**2)
        for a, b in [(0.6, 0.8), (0.8, 0.6)]
    ]
    assert_told_apart([(BasicSimulator(), 0), *starting], circuit)


@pytest.mark.parametrize(
    "option",
    [{"zero_threshold": 0.1}, {"extended_stabilizer_approximation_error": 0.5}, {"mps_lapack": 1}],
)
def test_an_option_of_aer_that_is_not_known_to_be_harmless(option):
    ((name, value),) = option.items()
    for sampler in (AerSimulator(**option), with_options(FakeManilaV2(), **option)):
        assert details(sampler) == [(f"option {name}", value)]


def test_an_option_that_cannot_be_described_is_refused():
    with pytest.raises(ValueError, match=r"option hook.*holds a function.*leave it out"):
        details(AerSampler(options={"run_options": {"hook": waiting}}))


def test_runtime_options_beyond_the_settings():
    def layered(tag):
        circuit = QuantumCircuit(2)
        with circuit.box([Tag(tag)]):
            circuit.cx(0, 1)
        layers = [(circuit.data[0], PauliLindbladMap.from_list([("XX", 0.1)]))]
        return Sampler(line(2), {"simulator": {"layer_noise_model": layers}})

    assert details(layered("a")) == details(layered("a")) != details(layered("b"))
    image = Sampler(line(2), {"environment": {"image": "runtime:1"}})
    assert details(image) == [("option environment.image", "runtime:1")]


class Flipping(BaseSamplerV2):
    """A sampler of another maker, with a connection, a secret and a count of its jobs."""

    def __init__(self, flip=0, token="a", client=None, **options):
        self._flip, self.token, self.client = flip, token, client or object()
        self.options, self.jobs = SimpleNamespace(**options), 0

    def run(self, pubs, *, shots=None):
        self.jobs += 1
        job = StatevectorSampler().run(pubs, shots=shots)
        bits = job.result()[0].data.meas.array
        chance = getattr(self.options, "flip", self._flip)
        bits ^= np.random.default_rng(self.jobs).random(bits.shape) < chance
        return job


def test_the_arguments_and_options_of_an_unknown_sampler():
    by_option = Flipping()
    by_option.options.flip = 0.1
    assert_told_apart([(Flipping(), 1), (Flipping(0.2), 0.8), (by_option, 0.9)])


def test_an_unknown_sampler_keeps_its_details_across_jobs_tokens_and_calibrations():
    class Hardware(GenericBackendV2):
        def run(self, run_input, **options):
            raise NotImplementedError

    first, second = Flipping(token="old", timeout=1), Flipping(token="new", timeout=2)
    tosses(adapt(first), waiting(), 1, 4, 0)
    first.backend, second.backend = Hardware(2, seed=0), Hardware(2, seed=1)
    assert details(first) == details(second)


def test_a_subclass_of_aers_sampler_is_named():
    class Mine(AerSampler):
        pass

    assert details(Mine()) == [("class", Mine.__qualname__)]


def describe_holders():
    return repr([details(hold(relaxing(1e-5))) for hold in HOLDERS.values()] + details(Flipping(1)))


def test_details_are_equal_in_another_process():
    code = f"from {__name__} import describe_holders; print(describe_holders())"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.strip() == describe_holders()
