"""Finds the *idle* sites: those that provably cannot affect the scores on the engine that runs.

An error there counts in no norm, so a site that is wrongly taken for idle is a false certificate.
"""

import numpy as np

from ..._circuits.expressions import parameters_of
from ..._model.inert import wired_to_readout
from ..._model.model import Model
from ..._numbers import Bools
from ..base import Engine
from ..device.adapter import Adapter
from ..device.engine import CompiledEngine
from .aer import BackendAdapter


def idle_sites(model: Model, engine: Engine, *, has_states: bool) -> Bools:
    """Some of the inert sites, which are those that the ideal circuit ignores.

    Noise can make any of them matter that a wire connects to the readout. On a real device all
    do, since a gate that runs may disturb its neighbours.
    """
    inert: Bools = model.inert_columns(starts_in_zero=not has_states)[model.site_columns]
    if not isinstance(engine, CompiledEngine) or not inert.any():
        return inert
    compiled, capabilities = engine.compiled, engine.compiled.adapter.capabilities
    if not acts_along_wires(compiled.adapter):
        return np.zeros_like(inert)
    if capabilities.noise is None and capabilities.device is None and not compiled.pass_manager_ran:
        return inert
    circuit, ends = compiled.base.circuit, compiled.base.ends
    names = [compiled.names[column] for column in model.site_columns]
    if model.error_model.physical:  # The circuit that is sent lacks the sites that it cannot move.
        circuit, ends = model.template, tuple(range(model.template.num_qubits))
        names = [site.parameter.name for site in model.sites]
    if circuit.has_control_flow_op():
        return np.zeros_like(inert)
    wired = {
        parameter.name
        for position in wired_to_readout(circuit, model.readout, ends)
        for angle in circuit.data[position].params
        for parameter in parameters_of(angle)
    }
    return inert & ~np.isin(names, list(wired))


def acts_along_wires(adapter: Adapter) -> bool:
    """Whether it is a simulator of known make, on which an instruction changes only its qubits."""
    if not (adapter.capabilities.simulated and adapter.capabilities.trusted):
        return False
    if adapter.inner is not None:
        return acts_along_wires(adapter.inner)
    return not isinstance(adapter, BackendAdapter) or adapter.acts_along_wires
