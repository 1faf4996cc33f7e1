"""Input states never meet a circuit that was compiled for qubits in 0."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import PassManager, TransformationPass
from qiskit.transpiler.passes import RemoveResetInZeroState
from qiskit_aer import AerSimulator

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.flatten import compiled_for_any_state
from qiskit_smoothcert._circuits.zero_state import assumes_zeros, same_outcomes

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties", "ignore:no input can")


class DropFirstCX(TransformationPass):
    """What HoareOptimizer does, which needs a solver that is not installed."""

    def run(self, dag):
        for node in dag.front_layer():
            if node.name == "cx":
                dag.remove_op_node(node)
        return dag


def starting_with(name, width=2):
    """From the state 11, qubit 1 is put to 0 and then turned."""
    circuit = QuantumCircuit(width, 1)
    circuit.reset(1) if name == "reset" else circuit.cx(0, 1)
    circuit.rx(Parameter("t"), range(width))
    circuit.measure(1, 0)
    return circuit


UNSAFE = [("reset", RemoveResetInZeroState), ("cx", DropFirstCX)]
ONES = [Statevector.from_label("11")]


@pytest.mark.parametrize(("name", "unsafe"), UNSAFE)
def test_pulses_compiled_for_zeros_take_no_states(name, unsafe, tmp_path):
    options = {"theta": [0], "noise_on": "pulses", "seed": 0}
    classifier = SmoothedClassifier(
        starting_with(name), pass_manager=PassManager([unsafe()]), **options
    )
    classifier.save(path := tmp_path / "model.json")
    for same in classifier, SmoothedClassifier.load(path):
        assert same.probabilities(None, [np.pi])[0, 1] == pytest.approx(1)
        with pytest.raises(ValueError, match="qubits that start in 0"):
            same.certify(ONES)
    preset = generate_preset_pass_manager(backend=GenericBackendV2(3, seed=0), seed_transpiler=0)
    assert classifier.with_options(pass_manager=preset).probabilities(ONES)[0, 0] == pytest.approx(
        1
    )


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("measured", [False, True])
def test_presets_are_not_blamed(level, measured):
    circuit = QuantumCircuit(4, 3)
    circuit.reset(3)
    circuit.mcx([0, 1, 2], 3)
    circuit.measure(0, 2)
    circuit.cry(Parameter("t"), 3, 0)
    circuit.swap(0, 1)
    if measured:
        circuit.measure([1, 3], [0, 1])
    line = GenericBackendV2(6, coupling_map=[[q, q + 1] for q in range(5)], seed=0)
    preset = generate_preset_pass_manager(level, backend=line, seed_transpiler=0)
    compiled = compiled_for_any_state(preset, circuit)
    assert not assumes_zeros(preset, circuit, compiled, measured=measured)
    compiled.data.remove(next(step for step in compiled.data if step.name == "reset"))
    assert assumes_zeros(preset, circuit, compiled, measured=measured)


@pytest.mark.parametrize(("name", "width", "blamed"), [("cx", 2, False), ("reset", 40, True)])
def test_a_known_pass_is_blamed_unless_simulation_clears_it(name, width, blamed):
    circuit, passes = starting_with(name, width), generate_preset_pass_manager(0)
    passes.post_init = PassManager([RemoveResetInZeroState()])
    assert assumes_zeros(passes, circuit, passes.run(circuit), measured=True) == blamed


@pytest.mark.parametrize(("name", "unsafe"), UNSAFE)
@pytest.mark.parametrize("on_device", [False, True])
def test_a_sampler_runs_such_passes_from_zeros_only(name, unsafe, on_device):
    sampler, passes = AerSimulator(), PassManager([unsafe()])
    if on_device:
        sampler = GenericBackendV2(3, noise_info=False, seed=0)
        passes = generate_preset_pass_manager(backend=sampler, seed_transpiler=0)
        passes.pre_init = PassManager([unsafe()])
    classifier = SmoothedClassifier(
        starting_with(name), theta=[0], sampler=sampler, pass_manager=passes
    )
    assert classifier.probabilities(None, [np.pi])[0, 1] == 1
    with pytest.raises(ValueError, match="qubits that start in 0"):
        classifier.certify(ONES)
    assert classifier.with_options(pass_manager=None).probabilities(ONES)[0, 0] == 1


def test_outcomes_are_compared_by_names_places_and_clbits():
    def turned(qubit, name="t", clbit=0, width=2):
        circuit = QuantumCircuit(width, 2)
        for idle in range(2, width):
            circuit.h(idle)
        circuit.ry(Parameter(name), qubit)
        circuit.measure(qubit, clbit)
        return circuit, ([qubit], [qubit])

    def agree(other):
        return same_outcomes(*turned(0), *other, measured=True, from_zeros=False, trials=2)

    assert agree(turned(1)) is True
    assert agree(turned(1, name="u")) is False
    assert agree(turned(1, clbit=1)) is False
    assert agree(turned(1, width=20)) is None
