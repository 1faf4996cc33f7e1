"""A `TorchConnector` as a model to import. PyTorch is no dependency of the tests."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_machine_learning.neural_networks import EstimatorQNN

from qiskit_smoothcert import SmoothedEstimator
from qiskit_smoothcert.integrations import SmoothedGradient, from_machine_learning

torch = pytest.importorskip("torch")


def connector(**options):
    from qiskit_machine_learning.connectors import TorchConnector

    x, a, b = map(Parameter, "xab")
    circuit = QuantumCircuit(1)
    circuit.ry(b * x + a, 0)
    qnn = EstimatorQNN(circuit=circuit, input_params=[x], weight_params=[b, a], **options)
    return TorchConnector(qnn, np.array([2.0, 0.25]))


def test_a_step_of_training_is_imported_with_the_weights_in_their_places():
    estimator = SmoothedEstimator(0.01, parameters="weights", seed=0)
    module = connector(estimator=estimator, gradient=SmoothedGradient(estimator))
    module(torch.tensor([0.5])).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    step = 0.1 * np.sin(1.25)
    assert from_machine_learning(module).theta == pytest.approx(
        [0.25 + step, 2 + step / 2], abs=1e-3
    )


def test_a_connector_that_changes_the_outputs_is_refused():
    module = connector()
    module.register_forward_hook(lambda _, inputs, outputs: -outputs)
    with pytest.raises(ValueError, match="changes its network's outputs"):
        from_machine_learning(module)
