"""What a new process waits for: imports, compilation and the first certificate.

Run ``python -m benchmarks.startup``. It works on a copy of the package with an empty cache.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import qiskit_smoothcert

from ._sizes import size
from ._workloads import print_table

WARM_RUNS = size(5, smoke=1)

# The circuit is a fair coin, so that the kernels of both precisions are needed.
SCRIPT = """
import time
marks = [time.process_time()]
import qiskit
marks.append(time.process_time())
import qiskit_smoothcert
marks.append(time.process_time())
circuit = qiskit.QuantumCircuit(1)
circuit.h(0)
circuit.rx(qiskit.circuit.Parameter("t"), 0)
classifier = qiskit_smoothcert.SmoothedClassifier(circuit, theta=[0.3], seed=0)
assert classifier.certify(None, progress=False).data.abstained[0]
marks.append(time.process_time())
print(*(later - earlier for earlier, later in zip(marks, marks[1:])))
"""


def timed(folder):
    """CPU seconds to import Qiskit, then this package, and then to certify."""
    home = str(folder / "home")
    variables = os.environ | {"HOME": home, "XDG_CACHE_HOME": home}
    variables.pop("NUMBA_CACHE_DIR", None)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder, env=variables)
    return [float(seconds) for seconds in output.split()]


def rows(folder):
    package = folder / "qiskit_smoothcert"
    source = Path(qiskit_smoothcert.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, quiet=1)
    yield "First certificate, empty cache", timed(folder)[2]
    qiskit, ours, warm = map(min, zip(*(timed(folder) for _ in range(WARM_RUNS)), strict=True))
    yield "First certificate, warm cache", warm
    yield "`import qiskit`", qiskit
    yield "`import qiskit_smoothcert`, after it", ours


def main():
    with tempfile.TemporaryDirectory() as folder:
        measured = ([name, f"{seconds:.2f}"] for name, seconds in rows(Path(folder)))
        print_table(["In a new process", "CPU seconds"], measured)


if __name__ == "__main__":
    main()
