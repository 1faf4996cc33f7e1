"""A model together with the choices that made it, so that it can be varied and saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._arrays import Floats
from .model import Model
from .sites import SiteChoice
from .source import Source


@dataclass(frozen=True, eq=False)
class Design:
    """The user's circuit, the circuit that the sites are placed in, and the model."""

    source: Source
    placed_in: Source
    """The source compiled for a device under ``"pulses"``; otherwise the source itself."""
    model: Model
    chosen: tuple[str, ...] | None
    """The names of the sites, if the user chose some."""

    @classmethod
    def of(
        cls, source: Source, noise_on: str, sites: SiteChoice, compiled: Source | None = None
    ) -> "Design":
        placed_in = compiled if compiled is not None and noise_on == "pulses" else source
        model = placed_in.model(noise_on, sites)
        if not model.sites:
            remedy = (
                'leave some parameters out of input_params, or pass noise_on="angles"'
                if noise_on == "parameters"
                else "pass a circuit with rotations"
            )
            raise ValueError(f"the circuit has no {noise_on} to put noise on; {remedy}")
        return cls(source, placed_in, model, None if sites is None else model.site_names)

    def varied(self, options: Mapping[str, Any], pass_manager: Any) -> "Design":
        """The design with any new ``noise_on``, ``sites`` or ``pass_manager`` among `options`."""
        noise_on = options.get("noise_on", self.model.noise_on)
        same_noise = noise_on == self.model.noise_on
        compiled = self.placed_in
        if not same_noise or options.get("pass_manager") is not None:
            compiled = compiled_for_pulses(self.source, noise_on, pass_manager) or self.source
        if same_noise and compiled is self.placed_in and "sites" not in options:
            return self
        sites = options.get("sites", self.chosen if same_noise else None)
        return Design.of(self.source, noise_on, sites, compiled)

    def carried_sigma(self, sigma: Floats, other: "Design") -> Any:
        """This design's sigma on the sites of another, where that has a meaning."""
        if (sigma == sigma[0]).all():
            return sigma[0]
        ours, theirs = self.model, other.model
        by_name = dict(zip(ours.site_names, sigma, strict=True))
        same_circuit = ours.noise_on == theirs.noise_on and self.placed_in is other.placed_in
        if not same_circuit or not set(theirs.site_names) <= set(by_name):
            raise ValueError(
                f"sigma was set site by site for {len(sigma)} {ours.noise_on}, and does not carry "
                f"over to these {len(theirs.sites)} {theirs.noise_on}; pass sigma= as well"
            )
        return [by_name[name] for name in theirs.site_names]


def compiled_for_pulses(source: Source, noise_on: str, pass_manager: Any) -> Source | None:
    """Pulses exist only after compiling, so there the pass manager runs before sites are placed."""
    if pass_manager is not None and not callable(getattr(pass_manager, "run", None)):
        raise TypeError(
            f"pass_manager must be a PassManager, got {type(pass_manager).__name__}; build one "
            "with qiskit.generate_preset_pass_manager(backend=backend)"
        )
    if pass_manager is None or noise_on != "pulses":
        return None
    return source.compiled(pass_manager)
