"""IBM's own client, pointed at a loopback port.

The service's constructor would authenticate with IBM, so the object is assembled without it. That
rests on private names of qiskit-ibm-runtime, which is why it lives among the tests.
"""

from types import SimpleNamespace

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService
from qiskit_ibm_runtime.api.client import RuntimeClient
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import SmoothedClassifier

TOKEN = "loopback-secret-token"


def _authorize(request):
    request.headers["Authorization"] = f"Bearer {TOKEN}"
    return request


def backend_at(port, device=None):
    account = SimpleNamespace(
        instance="loopback",
        get_runtime_api_base_url=lambda: f"http://127.0.0.1:{port}",
        get_auth_handler=lambda: _authorize,
        connection_parameters=lambda: {"backoff_factor": 0},
    )
    client = RuntimeClient(account)
    client._session.trust_env = False
    service = object.__new__(QiskitRuntimeService)
    configuration = (device or FakeManilaV2()).configuration()
    backend = IBMBackend(configuration, service, client, instance=account.instance)
    backend.options.use_fractional_gates = "rx" in configuration.basis_gates
    vars(service).update(
        _active_api_client=client,
        _api_clients={account.instance: client},
        _channel="ibm_quantum_platform",
        _backend_instance_groups=[],
        _create_backend_obj=lambda *_, **__: backend,
        backend=lambda *_, **__: backend,
    )
    return backend


def classifier(sampler, **options):
    """One qubit that reads 1 when x + w is nearer to pi than to 0."""
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x + w, 0)
    defaults = {"theta": [0], "sigma": 0.1, "shots": 5, "seed": 0, "draws_per_job": 10}
    return SmoothedClassifier(circuit, input_params=[x], sampler=sampler, **defaults | options)
