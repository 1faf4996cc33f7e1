"""Backends with IBM's fractional gates, and the reference task for calibration sites."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties, QubitProperties
from qiskit_ibm_runtime.fake_provider import FakeFez


class FractionalFez(FakeFez):
    """A 156-qubit Heron with rx and rzz, which take the errors and times of its sx and cz."""

    def __init__(self):
        super().__init__()
        self.properties()
        described = {gate["name"]: gate for gate in self._conf_dict["gates"]}
        calibrated = [g for g in self._props_dict["gates"] if g["gate"] not in ("rx", "rzz")]
        for name, like in [("rx", "sx"), ("rzz", "cz")]:
            self._conf_dict["gates"] += [described[like] | {"name": name, "parameters": ["theta"]}]
            self._conf_dict["basis_gates"] += [name]
            self._conf_dict["supported_instructions"] += [name]
            calibrated += [
                gate | {"gate": name, "name": gate["name"].replace(like, name)}
                for gate in calibrated
                if gate["gate"] == like
            ]
        self._props_dict["gates"] = calibrated


def fractional(links, **options):
    """A device without noise that has cz, rx and rzz on these links, in both directions."""
    both = [list(pair) for link in links for pair in (link, link[::-1])]
    gates = ["rz", "sx", "x", "cz", "rx", "rzz"]
    options = {"noise_info": False, "seed": 0} | options
    return GenericBackendV2(1 + int(np.max(links)), gates, coupling_map=both, **options)


def rated_line(width, *, sx=3e-4, rzz=2e-3, readout=0.01, t1=100e-6, t2=80e-6):
    """A line of qubits with fractional gates. A rate is one number, or one for each part."""
    backend = fractional([(qubit, qubit + 1) for qubit in range(width - 1)])
    target = backend.target
    target.qubit_properties = [QubitProperties(t1, t2) for _ in range(width)]
    gates = {"sx": (3e-8, sx), "x": (3e-8, sx), "rx": (3e-8, sx), "measure": (1e-6, readout)}
    for name, (seconds, rates) in (gates | {"cz": (7e-8, rzz), "rzz": (7e-8, rzz)}).items():
        for qubits in list(target[name]):
            rate = rates if np.isscalar(rates) else rates[min(qubits)]
            target.update_instruction_properties(name, qubits, InstructionProperties(seconds, rate))
    return backend


def encoded_ansatz(num_qubits=4, reps=3):
    """One ry for each feature and then real amplitudes; the class is bit 0."""
    x, circuit = ParameterVector("x", num_qubits), QuantumCircuit(num_qubits)
    for qubit, feature in enumerate(x):
        circuit.ry(feature, qubit)
    circuit.compose(real_amplitudes(num_qubits, reps=reps), inplace=True)
    return circuit, {"input_params": x, "interpret": lambda b: b & 1}


def breast_cancer(split=0):
    """200 training and 50 test inputs of four principal components, as X, X_test, y, y_test."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.decomposition import PCA
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data, labels = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(
        data, labels, train_size=200, test_size=50, random_state=split, stratify=labels
    )
    components = make_pipeline(StandardScaler(), PCA(4)).fit(X)
    scale = components.transform(X)[:, 0].std()
    return components.transform(X) / scale, components.transform(X_test) / scale, y, y_test
