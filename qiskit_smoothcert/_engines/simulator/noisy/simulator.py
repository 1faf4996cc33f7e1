"""`NoisySimulator`, and the adapters through which circuits are compiled for it.

They are Aer's adapters with the same noise, so a circuit that the kernels cannot run goes to Aer as
it is. They hold a copy of the calibration and never the backend, which may have credentials.
"""

import copy
from datetime import datetime
from functools import cached_property
from typing import Any, cast

from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate, RZXGate, RZZGate
from qiskit.providers import BackendV2
from qiskit.transpiler import InstructionProperties, Target

from ...._circuits.fingerprint import digest
from ...._internals.aer import is_aer
from ...._model.model import Model
from ...._notes import Note, warn
from ...device.adapter import Adapter
from ...device.target import Device, device_of
from ...samplers.aer import AerAdapter, Calibration, FakeBackendAdapter
from ...usage import timestamp
from .channels import Channels


class NoisySimulator:
    """A fast, exact simulator of a device's noise, to pass as a classifier's ``sampler``.

    It gives the probabilities of Aer's density-matrix method, with gate errors, relaxation and
    readout error, for up to 10 live qubits. A wider or a dynamic circuit runs on Aer with the same
    noise, and a warning says so. See :doc:`/noisy`.

    Args:
        noise: A backend, real or fake, or an Aer ``NoiseModel``; later changes to it have no
            effect. With a backend, circuits are compiled and priced as they are for it, and nothing
            is submitted.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> from qiskit_aer.noise import NoiseModel
        >>> from qiskit_smoothcert import SmoothedClassifier
        >>> circuit, noise = QuantumCircuit(1), NoiseModel()
        >>> _ = circuit.ry(Parameter("t"), 0)
        >>> noise.add_all_qubit_readout_error([[0.98, 0.02], [0.05, 0.95]])
        >>> clf = SmoothedClassifier(circuit, theta=[0.0], sampler=NoisySimulator(noise))
        >>> print(clf.probabilities(None))
        [[0.98 0.02]]
    """

    def __init__(self, noise: Any) -> None:
        from qiskit_aer.noise import NoiseModel

        self._adapter: NoisyAdapter
        if isinstance(noise, NoiseModel):
            self._adapter = NoiseModelAdapter(noise)
        elif not isinstance(noise, BackendV2) or is_aer(noise):
            found = f"the class {noise.__name__}" if isinstance(noise, type) else repr(noise)
            raise TypeError(
                f"NoisySimulator takes a device's backend or an Aer NoiseModel, got {found:.80}; "
                'for example FakeFez(), service.backend("ibm_fez"), or an AerSimulator\'s '
                "options.noise_model"
            )
        elif (device := device_of(noise)) is None:
            raise ValueError(
                f"NoisySimulator takes its noise from a calibration, but {noise.name} has no "
                "particular qubits and gates; pass a device's backend or an Aer NoiseModel"
            )
        else:
            self._adapter = CalibrationAdapter.of(noise, device)

    def __repr__(self) -> str:
        return f"<NoisySimulator: {self._adapter.source}>"


class NoisyAdapter(Adapter):
    """An adapter for Aer whose noise the kernels can read. All layouts share its `channels`."""

    gives_slopes = True
    channels: Channels
    source: str
    """Where the noise is from, in words."""
    stand_ins: tuple[str, ...] = ()
    """The gates that the device's snapshot lacks, and that were added to it."""

    @property
    def with_pulses(self) -> "NoisyAdapter":
        """The adapter for circuits in which single pulses are moved."""
        return self


def adapter_for(simulator: NoisySimulator, model: Model) -> NoisyAdapter:
    """The adapter to compile a model with."""
    adapter = simulator._adapter
    return adapter.with_pulses if model.error_model.physical else adapter


def modelled(adapter: Adapter, device: Device) -> NoisyAdapter:
    """The adapter that simulates another one's device."""
    if isinstance(adapter, NoisyAdapter):
        return adapter
    return CalibrationAdapter(device, device.target, None)


class NoiseModelAdapter(AerAdapter, NoisyAdapter):
    """A user's noise model, without a device."""

    def __init__(self, noise: Any) -> None:
        from qiskit_aer import AerSimulator
        from qiskit_aer.primitives import SamplerV2

        super().__init__(SamplerV2.from_backend(AerSimulator(noise_model=noise)))
        self.source = "a noise model"
        self.channels = Channels(self._noise)
        note = Note(
            "simulated",
            "The certificate is about a simulation of the given noise model, not about a device.",
        )
        self.capabilities = self.capabilities._replace(name="noisy simulator", notes=(note,))


class CalibrationAdapter(FakeBackendAdapter, NoisyAdapter):
    """A device's calibration, as Aer models it."""

    def __init__(self, real: Device, target: Target, date: str | None) -> None:
        calibration = Calibration(real.name, target)
        super().__init__(calibration)
        self._on_aer = self._noisy = True
        self._date = date
        self.channels = Channels(target)
        device = Device(calibration, real.rep_delay)
        device.couplers, device.readout_errors = real.couplers, real.readout_errors
        device.fractional_gates = real.fractional_gates
        device.calibration = date and timestamp(datetime.fromisoformat(date))
        which = f"of {date}" if date else f"with the hash {digest(device.describe())[:12]}"
        self.source = f"{real.name}'s calibration {which}"
        note = Note(
            "simulated",
            f"The certificate is about a model of the device, built from {self.source}, "
            "and not about the device itself.",
        )
        self.capabilities = self.capabilities._replace(
            name=f"noisy simulator of {real.name}", device=device, simulated=True, notes=(note,)
        )

    @classmethod
    def of(cls, backend: BackendV2, device: Device) -> "CalibrationAdapter":
        target = copy.deepcopy(device.target)
        found = (each for name in target.operation_names for each in target[name].values())
        if not any(each is not None and each.error for each in found):
            warn(
                f"{backend.name} reports no gate or readout errors, so none are simulated; pass "
                "a calibrated backend or an Aer NoiseModel"
            )
        properties = backend.properties() if hasattr(backend, "properties") else None
        date = getattr(properties, "last_update_date", None)
        return cls(device, target, date and date.isoformat(" ", "seconds"))

    @cached_property
    def without_noise(self) -> NoisyAdapter:
        """The same device for compiling, on which nothing errs."""
        from qiskit_aer.noise import NoiseModel

        other = copy.copy(self)
        other.channels = Channels(NoiseModel())
        name = f"noiseless simulator of {cast(Device, self.device).name}'s circuit"
        other.capabilities = self.capabilities._replace(name=name, notes=())
        return other

    @cached_property
    def with_pulses(self) -> NoisyAdapter:
        """The device with its fractional gates, or with stand-ins if it publishes none."""
        device = cast(Device, self.device)
        target = copy.deepcopy(device.target)
        angle, published = Parameter("angle"), device.fractional_gates
        added, stand_ins = {}, []
        for gate, like in [(RXGate, "sx"), (RZZGate, "cz")]:
            if like not in target or (name := gate(angle).name) in target:
                continue
            own = {
                qubits: p for qubits, p in published.get(name, {}).items() if qubits in target[like]
            }
            if any(each.error is not None and each.error < 1 for each in own.values()):
                added[gate] = own
            elif name in published or not (published or "rx" in device.target):
                added[gate] = dict(target[like])
                stand_ins.append(name)
        links = [link for name in ("cx", "ecr") if name in target for link in target[name]]
        if links and not {"rzz", "cz", "rzx"} & {*target.operation_names}:
            # It only carries the coupling error of the gate before it.
            added[RZXGate] = {link: InstructionProperties(0.0, 0.0) for link in links}
            stand_ins.append("rzx")
        if not added:
            return self
        for gate, properties in added.items():
            target.add_instruction(gate(angle), properties)
        other = CalibrationAdapter(device, target, self._date)
        other.source = self.source
        other.capabilities = other.capabilities._replace(notes=self.notes)
        other.stand_ins = tuple(stand_ins)
        return other
