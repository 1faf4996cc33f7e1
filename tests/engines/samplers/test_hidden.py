"""What a subclass or a wrapper hides does not escape the guards."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import IBMBackend

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler
from tests.engines.device.support import Opaque, Wrapper, coin


class Replaying(StatevectorSampler):
    def run(self, pubs, *, shots=None):
        return StatevectorSampler(seed=3).run(pubs, shots=shots)


class ReplayingWrapper(Wrapper):
    run = Replaying.run


class ReplayingSmoothed(SmoothedSampler):
    run = Replaying.run


@pytest.mark.parametrize(
    "sampler", [Replaying(), ReplayingWrapper(AerSampler()), ReplayingSmoothed(AerSampler(), 0.1)]
)
def test_a_subclass_or_wrapper_of_a_simulator_is_probed(sampler):
    clf = SmoothedClassifier(coin(), theta=[np.pi / 2], sampler=sampler, shots=1, seed=0)
    with pytest.raises(ValueError, match="same random numbers"):
        clf.certify(None, num_samples=50)


def beside_a_simulator(backend):
    sampler = Wrapper(AerSampler())
    sampler.fallbacks = [backend]
    return sampler


@pytest.mark.parametrize(
    "hide",
    [
        lambda backend: Opaque(lambda pubs, shots: backend.run(pubs)),
        lambda backend: Opaque(partial(print, backend)),
        lambda backend: Wrapper(SimpleNamespace(device=backend)),
        beside_a_simulator,
    ],
)
def test_a_sampler_that_hides_a_paid_device_is_refused(hide):
    unconnected = object.__new__(IBMBackend)
    with pytest.raises(ValueError, match="paid jobs"):
        SmoothedClassifier(coin(), sampler=hide(unconnected))


def test_a_wrapped_smoothed_sampler_runs_but_gives_no_bare_bound_from_shared_noise():
    shaky = SmoothedSampler(AerSampler(), {"t": 1.0}, shots_per_draw=4, seed=0)
    clf = SmoothedClassifier(coin(), theta=[0], sampler=Wrapper(shaky), shots=1000)
    assert clf.probabilities(None)[0, 1] == pytest.approx((1 - np.exp(-0.5)) / 2, abs=0.09)
    with pytest.raises(ValueError, match="shots_per_draw=1"):
        clf.certify_bare(None)
