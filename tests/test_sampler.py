"""SmoothedSampler against closed forms, and inside other libraries' models."""

import pickle
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import RYGate, real_amplitudes, z_feature_map
from qiskit.primitives import BasePrimitiveJob, BaseSamplerV2, StatevectorSampler
from qiskit.providers import JobStatus
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_machine_learning.algorithms import VQC
from qiskit_machine_learning.neural_networks import SamplerQNN
from qiskit_machine_learning.optimizers import COBYLA
from scipy.stats import norm

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._sampler import SmoothedSampler
from tests.engines.device.support import FRACTIONAL, Opaque, Wrapper, coin, line

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")

A, B = Parameter("a"), Parameter("b")


def pair():
    circuit = QuantumCircuit(2, metadata={"owner": "me"})
    circuit.ry(A, 0)
    circuit.ry(B, 1)
    circuit.measure_all()
    return circuit


def chance_of_one(angle, sigma):
    return (1 - np.cos(angle) * np.exp(-np.square(sigma) / 2)) / 2


def bits(sampler, circuit, values, shots):
    result = sampler.run([(circuit, values)], shots=shots).result()
    return result[0].data.meas.to_bool_array(order="little")


@pytest.mark.parametrize(
    ("options", "sigmas"),
    [
        ({"sigma": 1.0}, [1, 1]),
        ({"sigma": 1.0, "parameters": [B]}, [0, 1]),
        ({"sigma": {A: 2.0, "b": 0.5}}, [2, 0.5]),
        ({"sigma": {A: 2.0, B: 1.0}, "parameters": A}, [2, 0]),
    ],
)
def test_the_noise_is_gaussian_on_the_chosen_parameters(options, sigmas):
    found = bits(SmoothedSampler(AerSampler(seed=1), seed=0, **options), pair(), [0.3, 0], 1500)
    np.testing.assert_allclose(found.mean(axis=0), chance_of_one([0.3, 0], sigmas), atol=0.04)


def test_pubs_come_back_in_their_own_shapes_and_shots():
    wide = QuantumCircuit(1)
    wide.add_register(ClassicalRegister(9, "long"), ClassicalRegister(1, "short"))
    wide.x(0)
    wide.measure(0, 8)
    circuit, grid = pair(), np.pi * np.array([[[0, 0], [1, 0], [0, 1]], [[1, 1], [0, 0], [1, 0]]])
    pubs = [(circuit, grid), wide, (circuit, {B: np.pi, A: 0}), (circuit, np.zeros((0, 2)), 3)]
    sampler = SmoothedSampler(StatevectorSampler(default_shots=7), 1e-9, shots_per_draw=3)
    job = sampler.run(pubs)
    first, second, third, empty = job.result()
    assert (isinstance(sampler, BaseSamplerV2), isinstance(job, BasePrimitiveJob)) == (True, True)
    assert (
        first.data.meas.array[..., 0].tolist() == np.dstack([[[0, 1, 2], [3, 0, 1]]] * 7).tolist()
    )
    assert (second.data.long.get_int_counts(), second.data.short.num_bits) == ({256: 7}, 1)
    assert (third.data.meas.shape, third.data.meas.get_counts()) == ((), {"10": 7})
    assert (empty.data.meas.shape, empty.data.meas.num_shots) == ((0,), 3)
    assert (first.metadata["shots"], first.metadata["circuit_metadata"]) == (7, {"owner": "me"})


def test_each_group_of_shots_has_its_own_angles_on_every_call():
    spy = Wrapper(StatevectorSampler())
    sampler = SmoothedSampler(spy, 1.0, shots_per_draw=4, seed=0)
    for _ in range(2):
        assert bits(sampler, pair(), np.zeros((2, 2)), 10).shape == (2, 10, 2)
    del spy.jobs[:2]  # The probe.
    assert [(values.shape, shots) for ((_, values, shots),) in spy.jobs] == [((6, 2), 4)] * 2
    assert len(np.unique([values for ((_, values, _),) in spy.jobs])) == 24


def test_shots_are_grouped_by_their_draw():
    found = bits(
        SmoothedSampler(AerSampler(), 9.0, shots_per_draw=50, seed=0), pair(), [0, 0], 5000
    )
    # With a uniform angle, a group's mean varies by 1/8; with shots mixed up, by 1/200.
    assert found[:, 0].reshape(100, 50).mean(axis=1).var() == pytest.approx(1 / 8, abs=0.035)


def test_a_short_last_group_is_unbiased_on_a_sampler_that_sorts():
    class Sorting(AerSampler):
        def _run_pubs(self, pubs, shots):
            results = super()._run_pubs(pubs, shots)
            results[0].data.meas.array.sort(axis=1)
            return results

    sampler = SmoothedSampler(Sorting(), 0.0, shots_per_draw=10, seed=0)
    found = bits(sampler, pair(), [[np.pi / 2, 0]] * 200, 11)
    assert found[:, -1, 0].mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("inner", [StatevectorSampler(seed=3), AerSampler(seed=3)])
def test_a_seed_repeats_a_sequence_of_calls_but_no_shots(inner):
    def two_calls(seed):
        sampler = pickle.loads(pickle.dumps(SmoothedSampler(inner, 1e-6, seed=seed)))
        return [bits(sampler, pair(), [np.pi / 2] * 2, 40).tolist() for _ in range(2)]

    first, second = two_calls(5)
    assert first != second
    assert 0.25 < np.mean(first) < 0.75
    assert two_calls(5) == [first, second] != two_calls(None)


@pytest.mark.parametrize("inner", [AerSampler(), Opaque(AerSampler().run)])
def test_controlled_rotations_are_bound_on_aer(inner):
    circuit = QuantumCircuit(3)
    circuit.x(0)
    circuit.cry(A, 0, 1)
    circuit.append(RYGate(B).control(1, ctrl_state=0, annotated=False), [2, 0])
    circuit.measure_all()
    found = bits(SmoothedSampler(inner, 1e-6), circuit, [np.pi, np.pi], 5)
    assert found.tolist() == [[False, True, False]] * 5


def test_a_circuit_without_parameters_on_aer():
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.measure_all()
    assert bits(SmoothedSampler(AerSampler(), 0.1), circuit, None, 5).tolist() == [[True]] * 5


def test_noise_is_added_before_an_rzz_is_folded():
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.rzz(A, 0, 1)
    circuit.sx(0)
    circuit.measure_all()
    found = bits(SmoothedSampler(line(2, FRACTIONAL), 1.0, seed=0), circuit, [0.0], 600)
    assert 1 - found[:, 0].mean() == pytest.approx(chance_of_one(0, 1), abs=0.05)


def test_the_job_runs_in_the_background_and_can_be_cancelled():
    class Slow(Wrapper):
        def run(self, pubs, *, shots=None):
            started.set()
            assert release.wait(60)
            return super().run(pubs, shots=shots)

    started, release, inner = threading.Event(), threading.Event(), Slow(StatevectorSampler())
    job = SmoothedSampler(inner, 0.1).run([(pair(), [0, 0]), (pair(), [0, 0])], shots=2)
    assert started.wait(60)
    assert job.status() == JobStatus.RUNNING
    threading.Timer(0.3, release.set).start()
    assert job.cancel()
    with pytest.raises(CancelledError):
        job.result()
    assert len(inner.jobs) == 1


@pytest.mark.parametrize(
    ("error", "named", "options"),
    [
        (ValueError, "sigma must be a number of at least 0", {"sigma": -1}),
        (ValueError, "sigma of a", {"sigma": {A: np.nan}}),
        (TypeError, "one number or a mapping", {"sigma": [0.1, 0.2]}),
        (ValueError, "parameters has b", {"sigma": {A: 1}, "parameters": [B]}),
        (TypeError, "Parameter or its name", {"sigma": 1, "parameters": [0]}),
        (ValueError, "shots_per_draw", {"sigma": 1, "shots_per_draw": 0}),
    ],
)
def test_bad_arguments(error, named, options):
    with pytest.raises(error, match=named):
        SmoothedSampler(StatevectorSampler(), **options)


def test_bad_pubs_are_refused_before_the_job_starts():
    sampler = SmoothedSampler(StatevectorSampler(), 0.1)
    with pytest.raises(ValueError, match="finite"):
        sampler.run([(pair(), [0, np.nan])])
    with pytest.raises(ValueError, match="no classical register"):
        sampler.run([(coin(), [0])])
    with pytest.raises(ValueError, match="has no ry"):
        SmoothedSampler(line(), 0.1).run([(pair(), [0, 0])])


def test_inside_a_sampler_qnn():
    # A SamplerQNN renames the parameters to inputs[i] and weights[i].
    weights = ParameterVector("weights", 1)
    sampler = SmoothedSampler(AerSampler(default_shots=1000), 1.0, parameters=weights, seed=0)
    qnn = SamplerQNN(circuit=pair(), input_params=[B], weight_params=[A], sampler=sampler)
    one = chance_of_one(0, 1)
    expected = [[1 - one, one, 0, 0], [0, 0, 1 - one, one]]
    np.testing.assert_allclose(qnn.forward([[0], [np.pi]], [0]), expected, atol=0.04)


def test_gradients_of_a_sampler_qnn():
    sampler = SmoothedSampler(AerSampler(default_shots=1000), 1.0, seed=0)
    qnn = SamplerQNN(circuit=pair(), input_params=[B], weight_params=[A], sampler=sampler)
    _, gradient = qnn.backward([[0]], [np.pi / 2])
    assert gradient[0, [1, 3], 0].sum() == pytest.approx(np.exp(-1 / 2) / 2, abs=0.05)


def test_inside_a_vqc():
    X, y = np.array([[0.0, 0], [0.1, 0], [1.5, 0], [1.6, 0]]), np.array([0, 0, 1, 1])
    model = VQC(
        feature_map=z_feature_map(2, reps=1),
        ansatz=real_amplitudes(2, reps=1),
        sampler=SmoothedSampler(AerSampler(default_shots=200), 0.1, shots_per_draw=50, seed=0),
        optimizer=COBYLA(maxiter=30),
        initial_point=np.zeros(4),
    )
    assert model.fit(X, y).score(X, y) == 1


def test_as_the_device_of_a_classifier():
    def classifier(angle):
        device = SmoothedSampler(AerSampler(seed=1), 0.4, shots_per_draw=25, seed=1)
        options = {"theta": [angle], "sigma": 0.3, "shots": 25, "seed": 0, "draws_per_job": 50}
        return SmoothedClassifier(coin(), sampler=device, **options)

    result = classifier(np.pi / 2 + 0.5).certify(None, num_samples=1000)
    # The device's noise, the smoothing and about 1/25 of shot noise add their variances.
    expected = norm.cdf(0.5 / np.sqrt(0.4**2 + 0.3**2 + 1 / 25))
    assert result.data.counts[0, 1] / 1000 == pytest.approx(expected, abs=0.04)
    assert any("noise of its own" in note for note in result.metadata["notes"])
    first, again = (classifier(np.pi / 2).certify(None, num_samples=200).data for _ in range(2))
    assert first.abstained.all()
    assert first.counts.tolist() == again.counts.tolist()
