"""A stand-in for IBM's service on loopback: its limits, queue and bill, and faults on demand.

Its clock, `Server.now`, moves only as jobs wait and run. Its device is an ideal Aer, unless it is
given another `simulator`, such as `parts.SimulatorInParts` for a wide circuit or for noise.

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
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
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

from tests.engines.runtime.parts import SimulatorInParts, angles, steps_of
from tests.engines.runtime.snapshots import recalibrated

MAX_EXECUTIONS = 10_000_000
MAX_BYTES = 300_000_000
MAX_INSTRUCTIONS = 26_800_000
MAX_TWO_QUBIT_GATES = 5_000_000
MAX_TAGS = 8
OPENED = datetime(2026, 3, 1, 12, tzinfo=UTC)
DROP, STALL = "drop", "stall"

_INSTRUCTIONS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "rx": 2, "measure": 10, "reset": 17}

_ROUTES = {
    "submit": "POST /jobs",
    "list": "GET /jobs",
    "status": r"GET /jobs/([^/]+)",
    "results": r"GET /jobs/([^/]+)/results",
    "metrics": r"GET /jobs/([^/]+)/metrics",
    "cancel": r"POST /jobs/([^/]+)/cancel",
    "open_session": "POST /sessions",
    "session": r"GET /sessions/([^/]+)",
    "close_session": r"PATCH /sessions/([^/]+)",
    "properties": r"GET /backends/[^/]+/properties",
    "configuration": r"GET /backends/[^/]+/configuration",
    "backend_status": r"GET /backends/[^/]+/status",
    "usage": "GET /instances/usage",
}


@dataclass
class RemoteJob:
    id: str
    request: dict
    created: datetime
    pubs: list = field(default_factory=list)
    """The circuits and angles as they were received."""
    bits: list = field(default_factory=list)
    """The result of each PUB."""
    result: str = ""
    state: dict = field(default_factory=lambda: {"status": "Queued"})
    started: datetime | None = None
    seconds: float = 0.0
    """Its QPU time."""
    idle: float = 0.0
    """What its Session was billed while it waited for this job."""
    ran: bool = False
    times_metered: int = 0

    @property
    def circuits(self):
        return [pub.circuit for pub in self.pubs]

    @property
    def rows(self):
        return sum(pub.size for pub in self.pubs)

    @property
    def batch(self):
        return self.request.get("session_id")

    @property
    def status(self):
        return self.state["status"]

    def end(self, status, *, ran=True, **details):
        self.state, self.ran = {"status": status, **details}, ran

    def describe(self):
        return {
            "id": self.id,
            "backend": self.request["backend"],
            "program": {"id": self.request["program_id"]},
            "state": self.state,
            "tags": self.request.get("tags", []),
            "session_id": self.batch,
            "created": _stamp(self.created),
        }


def _stamp(time):
    return time and time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _ideal(pubs, seed):
    return SamplerV2(seed=seed).run(pubs).result()


def check_size(pubs):
    """IBM counts each row's gates once, whatever its shots."""
    instructions, two_qubit_gates = Counter(), 0
    for pub in pubs:
        own = Counter()
        for step, qubits in steps_of(pub.circuit):
            two_qubit_gates += pub.size * (len(qubits) == 2)
            own.update(dict.fromkeys(qubits, _INSTRUCTIONS.get(step.name, 5)))
        instructions.update({qubit: pub.size * (50 + count) for qubit, count in own.items()})
    if sum(pub.size * pub.shots for pub in pubs) > MAX_EXECUTIONS:
        raise ValueError("too many executions")
    if max(instructions.values()) > MAX_INSTRUCTIONS:
        raise ValueError("too many instructions on a qubit")
    if two_qubit_gates > MAX_TWO_QUBIT_GATES:
        raise ValueError("too many two-qubit gates")


class Server(HTTPServer):
    """A job stays queued until it is first asked after, or for as long as `holding` is set."""

    batch_seconds = 600
    """How long a Batch lives from the start of its first job."""
    expired_status = "Failed"
    """IBM's pages say both that the jobs left in a Batch fail, and that they are cancelled."""
    queue_seconds = 0
    """The wait of a job, unless it was in its Batch before the previous one there ended."""
    seconds_a_job, seconds_an_execution = 2.0, 262e-6
    idle_seconds, interactive_seconds = 0, 60
    """A Session's wait for each job after its first, and how much of such a wait is billed."""
    units_a_second = 1 / 60
    time_fields = ("seconds", "circuits")
    """Whether usage also comes in seconds, and whether a job tells how long its circuits ran."""
    longest_page = 200
    count_error = 0
    """By how much a list of jobs is miscounted."""
    usage_lag = 0
    """How many times a finished job's usage is said to be pending."""
    limit, limit_kind = None, "usage_limit_seconds"
    submissions_a_minute = math.inf

    def __init__(self, device=None, simulator=_ideal):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.device, self.simulator = device or FakeManilaV2(), simulator
        self.now, self.calibrations = OPENED, {OPENED - timedelta(hours=1): self.device}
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

    @property
    def billed(self):
        return sum(job.seconds + job.idle for job in self.jobs)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def recalibrate(self, change=None):
        """Publish a new calibration, with the `change` of `recalibrated`. The noise follows it."""
        if change is not None:
            self.device = recalibrated(self.device, change)
            if getattr(self.simulator, "target", None) is not None:
                self.simulator = SimulatorInParts(self.device.target)
        self.calibrations[self.now] = self.device
        self.wait(1)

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
        if len(request.get("tags", [])) > MAX_TAGS:
            return 400, {"errors": [{"message": "Too many tags."}]}
        recent = sum(self.now - job.created < timedelta(minutes=1) for job in self.jobs)
        if recent >= self.submissions_a_minute:
            return 429, {}
        run = self._executor if request["program_id"] == "executor" else self._sampler
        job = RemoteJob(f"job-{len(self.jobs)}", request, self.now)
        self.jobs.append(job)
        try:
            job.result = run(job, body)
        except ValueError as error:
            job.end("Failed", ran=False, reason=str(error))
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
        job.pubs = pubs
        check_size(pubs)
        options = job.request["params"].get("options", {})
        shortest, longest = self.device.configuration().rep_delay_range
        if not shortest <= (options.get("rep_delay") or shortest) <= longest:
            raise ValueError("rep_delay is out of range")
        for pub in pubs:
            self._check(pub)
        job.bits = self.simulator(pubs, len(self.jobs) << 40)
        return job.bits

    def _check(self, pub):
        angles_of = angles(pub)
        for step, qubits in steps_of(pub.circuit):
            native = self.device.target.instruction_supported(step.name, qubits)
            if not (native or step.is_control_flow()):
                raise ValueError(f"{step.name} on {qubits} is not native")
            if step.name == "rzz":
                found = angles_of(step.params[0])
                if not 0 <= found.min() <= found.max() <= math.pi / 2:
                    raise ValueError(f"rzz({step.params[0]}) is out of range")

    def _list(self, _, query, body):
        found = [job for job in self.jobs if {*query.get("tags", [])} <= {*job.describe()["tags"]}]
        if query.get("pending") == ["true"]:
            found = [job for job in found if job.status == "Queued"]
        if query.get("sort") != ["ASC"]:
            found.reverse()
        start = int(query.get("offset", [0])[0])
        page = found[start : start + min(int(query["limit"][0]), self.longest_page)]
        count = max(0, len(found) + self.count_error)
        return 200, {"jobs": [job.describe() for job in page], "count": count}

    def _status(self, job, *_):
        original = next(j for j in self.jobs if j.request == job.request)
        # A duplicate waits behind the job that it repeats.
        if job.status == "Queued" and not self.holding and job is original:
            self._execute(job)
        return 200, job.describe()

    def _execute(self, job):
        batch = self.sessions.get(job.batch, {})
        before = [other for other in self.jobs if other.batch == job.batch and other.started]
        ends = [other.started + timedelta(seconds=other.seconds) for other in before]
        if batch.get("mode") == "dedicated" and ends:
            self.wait(self.idle_seconds)
            job.idle = min(self.idle_seconds, self.interactive_seconds)
        elif not (batch and ends and job.created < max(ends)):
            self.wait(self.queue_seconds)
        if self._expire(batch):
            return
        job.started = self.now
        executions = sum(pub.size * pub.shots for pub in job.pubs)
        needed = self.seconds_a_job + self.seconds_an_execution * executions
        # At the cost limit, the job that is running in a Batch or Session still finishes.
        left = math.inf if batch else self._seconds_left()
        job.seconds = min(needed, left, job.request.get("cost", 3 * 3600))
        self.wait(job.seconds)
        if job.seconds < needed:
            job.end("Cancelled", reason="ran too long", reason_code=1305)
        else:
            job.end("Completed")
        self._expire(batch)

    def _seconds_left(self):
        if self.limit is None or "allocation" in self.limit_kind:
            return math.inf
        rate = self.units_a_second if self.limit_kind.endswith("_ru") else 1
        return self.limit / rate - self.billed

    def _expire(self, batch):
        jobs = [job for job in self.jobs if batch and job.batch == batch["id"]]
        first = min((job.started for job in jobs if job.started), default=self.now)
        end, status = first + timedelta(seconds=self.batch_seconds), self.expired_status
        if batch and self._seconds_left() <= 0:
            end, status = self.now, "Cancelled"
        if self.now < end:
            return False
        batch.update(state="closed", started_at=_stamp(first), closed_at=_stamp(end))
        for job in jobs:
            if job.status == "Queued":
                job.end(status, ran=False)
        return True

    def _metrics(self, job, *_):
        times = {"created": _stamp(job.created)}
        if job.ran:
            started = job.started or job.created
            finished = started + timedelta(seconds=job.seconds)
            times |= {"running": _stamp(started), "finished": _stamp(finished)}
        job.times_metered += job.status != "Queued"
        final = job.times_metered > self.usage_lag
        seconds = job.seconds if final else 0
        usage = {"status": "complete" if final else "pending", "unit": "resource_units"}
        usage["value"] = seconds * self.units_a_second
        metrics = {"timestamps": times, "usage": usage}
        if "seconds" in self.time_fields:
            usage["qpu_charge_time_seconds"] = seconds
        if "circuits" in self.time_fields and final:
            metrics["circuits_execution_time_ns"] = 1e9 * max(0, seconds - self.seconds_a_job)
        return 200, metrics

    def _results(self, job, *_):
        return 200, job.result if job.status == "Completed" else ""

    def _cancel(self, job, *_):
        if job.status != "Queued":
            return 409, {}
        job.end("Cancelled", ran=False)
        return 200, {}

    def _open_session(self, _, query, body):
        name = f"session-{len(self.sessions)}"
        self.sessions[name] = {"id": name, "mode": json.loads(body)["mode"], "state": "open"}
        return 200, self.sessions[name]

    def _session(self, name, *_):
        details = {"backend_name": self.device.name, "max_ttl": self.batch_seconds}
        return 200, self.sessions[name] | details | {"interactive_ttl": self.interactive_seconds}

    def _close_session(self, name, *_):
        self.sessions[name]["state"] = "closed"
        return 200, {}

    def _properties(self, _, query, body):
        time = datetime.fromisoformat(query.get("updated_before", [_stamp(self.now)])[0])
        latest = max(each for each in self.calibrations if each <= time)
        properties = self.calibrations[latest].properties().to_dict()
        return 200, json.dumps(properties | {"last_update_date": latest}, default=str)

    def _configuration(self, *_):
        device = self.device
        gates = ("gates", "basis_gates", "supported_instructions")
        stored = device._load_json(device.conf_filename) | {"backend_name": device.name}
        return 200, stored | {key: device._conf_dict[key] for key in gates}

    def _backend_status(self, *_):
        return 200, {"state": True, "status": "active", "message": "active", "length_queue": 0}

    def _usage(self, *_):
        usage = {} if self.limit is None else {self.limit_kind: self.limit}
        usage["usage_consumed_ru"] = self.billed * self.units_a_second
        usage["usage_limit_reached"] = self._seconds_left() <= 0
        if "seconds" in self.time_fields:
            usage["usage_consumed_seconds"] = self.billed
        return 200, usage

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
