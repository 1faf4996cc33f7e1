"""Fake backends as IBM's service offers them: with fractional gates, and calibrated anew.

A snapshot's properties hold the rates of rx and rzz, though its configuration leaves the gates out.
"""

import copy


def with_fractional_gates(fake):
    """A copy of the backend with those of rx and rzz that it has rates for, stale ones included."""
    device = _copy(fake)
    configuration = device._conf_dict = copy.deepcopy(fake._conf_dict)
    for name in ("rx", "rzz"):
        places = [gate["qubits"] for gate in device._props_dict["gates"] if gate["gate"] == name]
        if places and name not in configuration["basis_gates"]:
            gate = {"name": name, "parameters": ["theta"], "qasm_def": "", "coupling_map": places}
            configuration["gates"].append(gate)
            configuration["basis_gates"].append(name)
            configuration["supported_instructions"].append(name)
    return device


def recalibrated(fake, change):
    """A copy of the backend in which each published number is `change(name, qubits, value)`.

    The name is a gate's for its error, or that of a qubit's property such as "T1", which is in
    microseconds. "measure" stands for all readout errors. A coupler comes once in each direction.
    """
    device = _copy(fake)
    readout = {"readout_error", "prob_meas0_prep1", "prob_meas1_prep0"}

    def changed(entry, name, qubits):
        return entry | {"value": change(name, tuple(qubits), entry["value"])}

    def changed_gate(gate):
        entries = [
            changed(entry, gate["gate"], gate["qubits"]) if entry["name"] == "gate_error" else entry
            for entry in gate["parameters"]
        ]
        return gate | {"parameters": entries}

    qubits = [
        [changed(e, "measure" if e["name"] in readout else e["name"], [qubit]) for e in entries]
        for qubit, entries in enumerate(fake._props_dict["qubits"])
    ]
    gates = list(map(changed_gate, fake._props_dict["gates"]))
    device._props_dict = fake._props_dict | {"qubits": qubits, "gates": gates}
    return device


def _copy(fake):
    if fake._props_dict is None:
        fake.properties()
    device = type(fake)()
    device._conf_dict, device._props_dict = fake._conf_dict, fake._props_dict
    return device
