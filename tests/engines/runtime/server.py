"""A stand-in for IBM's service on loopback: its limits, an ideal Aer device, and faults on demand.

`Server.on(route, action)` runs `action(job)` at a request to a route of `_ROUTES`, before the
route is served or, with ``after=True``, once it has taken effect. The action may return `DROP` to
close the connection without an answer, `STALL` to leave it open and silent, or an HTTP
status to answer with.
"""

import json
import math
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from ibm_quantum_schemas.executor.version_2_0 import models
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime import RuntimeDecoder, RuntimeEncoder
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.fake_provider.executor.broadcast_sample import broadcast_sample
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

MAX_EXECUTIONS = 10_000_000
MAX_BYTES = 300_000_000
DROP, STALL = "drop", "stall"

_ROUTES = {
    "submit": "POST /jobs",
    "list": "GET /jobs",
    "status": r"GET /jobs/([^/]+)",
    "results": r"GET /jobs/([^/]+)/results",
    "cancel": r"POST /jobs/([^/]+)/cancel",
    "open_session": "POST /sessions",
    "session": r"GET /sessions/([^/]+)",
    "close_session": r"PATCH /sessions/([^/]+)",
    "properties": r"GET /backends/[^/]+/properties",
    "backend_status": r"GET /backends/[^/]+/status",
    "usage": "GET /instances/usage",
}


@dataclass
class RemoteJob:
    id: str
    request: dict
    circuits: list
    rows: int
    result: str
    state: dict = field(default_factory=lambda: {"status": "Queued"})

    @property
    def status(self):
        return self.state["status"]

    def end(self, status, **details):
        self.state = {"status": status, **details}

    def describe(self):
        return {
            "id": self.id,
            "backend": self.request["backend"],
            "program": {"id": self.request["program_id"]},
            "state": self.state,
            "tags": self.request.get("tags", []),
            "session_id": self.request.get("session_id"),
        }


class Server(HTTPServer):
    """A job stays queued until it is first asked after, or for as long as `holding` is set."""

    def __init__(self, device=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.device = device or FakeManilaV2()
        self.jobs, self.sessions, self.requests = [], {}, []
        self.holding, self.most_pending = False, 0
        self._faults, self.stalled = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in self.stalled:
            connection.close()

    def shutdown_request(self, request):
        if request not in self.stalled:
            super().shutdown_request(request)

    def on(self, route, action, *, skip=0, times=1, after=False):
        self._faults.append({"at": (route, after), "do": action, "skip": skip, "times": times})

    @property
    def paid(self):
        return [job for job in self.jobs if job.status == "Completed"]

    def answer(self, method, url, body):
        for route, pattern in _ROUTES.items():
            if match := re.fullmatch(pattern, f"{method} {url.path}"):
                self.requests.append(route)
                name = match[1] if match.groups() else None
                job = next((job for job in self.jobs if job.id == name), None)
                if fault := self._fault(route, False, job):
                    return fault, {}
                if name and job is None and name not in self.sessions:
                    break
                answer = getattr(self, f"_{route}")(job or name, parse_qs(url.query), body)
                fault = self._fault(route, True, self.jobs[-1] if route == "submit" else job)
                return (fault, {}) if fault else answer
        return 404, {}

    def _fault(self, route, after, job):
        for fault in self._faults:
            if fault["at"] == (route, after):
                fault["skip"] -= 1
                if -fault["times"] <= fault["skip"] < 0:
                    return fault["do"](job)
        return None

    def _submit(self, _, query, body):
        request = json.loads(body)
        if len(body) > MAX_BYTES:
            return 413, {}
        if self.sessions.get(request.get("session_id"), {}).get("state") == "closed":
            return 400, {"errors": [{"code": 1217, "message": "Session has been closed."}]}
        run = self._executor if request["program_id"] == "executor" else self._sampler
        job = RemoteJob(f"job-{len(self.jobs)}", request, [], 0, "")
        self.jobs.append(job)
        try:
            job.result = run(job, body)
        except ValueError as error:
            job.end("Failed", reason=str(error))
        self.most_pending = max(self.most_pending, sum(j.status == "Queued" for j in self.jobs))
        return 200, {"id": job.id, "backend": request["backend"]}

    def _sampler(self, job, body):
        given = json.loads(body, cls=RuntimeDecoder)["params"]["pubs"]
        return json.dumps(self._run(job, list(map(SamplerPub.coerce, given))), cls=RuntimeEncoder)

    def _executor(self, job, _):
        converter, params = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"], job.request["params"]
        program, _ = converter.decoder(converter.model.model_validate(params))
        pubs, extras = [], []
        for item in program.items:
            if hasattr(item, "samplex"):
                item.samplex.finalize()
                rng = np.random.default_rng(len(self.jobs))
                extras.append(
                    broadcast_sample(item.samplex, item.samplex_arguments, item.shape, rng)
                )
            else:
                extras.append({"parameter_values": item.circuit_arguments})
            values = extras[-1].pop("parameter_values")
            pubs.append(SamplerPub.coerce((item.circuit, values, program.shots)))
        items = []
        for result, extra in zip(self._run(job, pubs), extras, strict=True):
            arrays = {name: bits.to_bool_array("little") for name, bits in result.data.items()}
            tensors = {
                name: models.CompressedTensorModel.from_numpy(array)
                for name, array in (arrays | extra).items()
            }
            metadata = models.ItemMetadataModel()
            items.append(models.QuantumProgramResultItemModel(results=tensors, metadata=metadata))
        echoed = {
            key: params["quantum_program"][key] for key in ("passthrough_data", "semantic_role")
        }
        timing = models.MetadataModel(chunk_timing=[])
        return models.QuantumProgramResultModel(
            data=items, metadata=timing, **echoed
        ).model_dump_json()

    def _run(self, job, pubs):
        job.circuits, job.rows = [pub.circuit for pub in pubs], sum(pub.size for pub in pubs)
        if sum(pub.size * pub.shots for pub in pubs) > MAX_EXECUTIONS:
            raise ValueError("too many executions")
        for pub in pubs:
            has_rzz = "rzz" in pub.circuit.count_ops()
            bound = pub.parameter_values.bind_all(pub.circuit).flat if has_rzz else [pub.circuit]
            for circuit in bound:
                self._check(circuit)
        return SamplerV2(seed=len(self.jobs) << 40).run(pubs).result()

    def _check(self, circuit):
        for step in circuit.data:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
            native = self.device.target.instruction_supported(step.name, qubits)
            if not (native or step.name == "barrier" or step.is_control_flow()):
                raise ValueError(f"{step.name} on {qubits} is not native")
            if step.name == "rzz" and not 0 <= float(step.params[0]) <= math.pi / 2:
                raise ValueError(f"rzz({step.params[0]}) is out of range")

    def _list(self, _, query, body):
        found = [job for job in self.jobs if {*query.get("tags", [])} <= {*job.describe()["tags"]}]
        if query.get("pending") == ["true"]:
            found = [job for job in found if job.status == "Queued"]
        if query.get("sort") != ["ASC"]:
            found.reverse()
        start = int(query.get("offset", [0])[0])
        page = found[start : start + int(query["limit"][0])]
        return 200, {"jobs": [job.describe() for job in page], "count": len(found)}

    def _status(self, job, *_):
        original = next(j for j in self.jobs if j.request == job.request)
        # A duplicate waits behind the job that it repeats.
        if job.status == "Queued" and not self.holding and job is original:
            job.end("Completed")
        return 200, job.describe()

    def _results(self, job, *_):
        return 200, job.result if job.status == "Completed" else ""

    def _cancel(self, job, *_):
        if job.status != "Queued":
            return 409, {}
        job.end("Cancelled")
        return 200, {}

    def _open_session(self, _, query, body):
        name = f"session-{len(self.sessions)}"
        self.sessions[name] = {"id": name, "mode": json.loads(body)["mode"], "state": "open"}
        return 200, self.sessions[name]

    def _session(self, name, *_):
        return 200, self.sessions[name]

    def _close_session(self, name, *_):
        self.sessions[name]["state"] = "closed"
        return 200, {}

    def _properties(self, *_):
        return 200, json.dumps(self.device.properties().to_dict(), default=str)

    def _backend_status(self, *_):
        return 200, {"state": True, "status": "active", "message": "active", "length_queue": 0}

    def _usage(self, *_):
        return 200, {}

    def handle_error(self, request, address):
        """A client that was killed leaves a broken pipe; anything else is a fault of the test."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = self.server.answer(self.command, urlsplit(self.path), body)
        if status == STALL:
            self.server.stalled.append(self.request)
        elif status != DROP:
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass
