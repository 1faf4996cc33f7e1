"""Fake and generic backends, run on Aer with their noise."""

from typing import Any

from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target

from ..._model.circuit import walk
from ..._model.fingerprint import digest
from .aer import BackendAdapter
from .device import Device
from .runnable import Runnable


class SimulatedDevice(BackendAdapter):
    """Models only the qubits in use: Aer takes seconds a job to read the noise of 156."""

    controlled_rotations = "disguise"
    tabulate = True
    device: Device

    def __init__(self, backend: BackendV2) -> None:
        super().__init__(backend)
        self._simulators: dict[frozenset[int], BackendV2] = {}

    def settings(self) -> dict[str, Any]:
        # A backend's first run stores its noise model among its options, which changes nothing.
        return {**super().settings(), "noise": digest(self.device.describe())}

    def reseeded(self, runnable: Runnable, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer import AerSimulator
        from qiskit_aer.noise import NoiseModel
        from qiskit_aer.primitives import SamplerV2

        steps = walk(runnable.circuit)
        used = frozenset(q for step, qubits, _ in steps if step.name != "barrier" for q in qubits)
        if used not in self._simulators:
            options = {name: value for name, value in self._options.items() if value is not None}
            if self._noise is None:
                calibration = _Calibration(self.name, self.device.part(used))
                options["noise_model"] = NoiseModel.from_backend(calibration)
            self._simulators[used] = AerSimulator(**options)
        return SamplerV2.from_backend(self._simulators[used], seed=seed)


class _Calibration(BackendV2):  # type: ignore[misc]
    """A target in the form that Aer builds a noise model from."""

    max_circuits = None

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(name=name)
        self._target = target

    def __repr__(self) -> str:
        return str(self.name)

    @property
    def target(self) -> Target:
        return self._target

    @classmethod
    def _default_options(cls) -> Options:
        return Options()

    def run(self, run_input: Any, **options: Any) -> Any:
        raise TypeError("a calibration runs nothing")
