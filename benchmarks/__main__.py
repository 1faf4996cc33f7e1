"""Run every benchmark, or those named, at tiny sizes, and exit with 1 if any fails.

A smoke run shows that a script works. Its figures mean nothing, so only a failure prints them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ._sizes import SMOKE_VARIABLE

FOLDER = Path(__file__).parent
SCRIPTS = sorted(path.stem for path in FOLDER.glob("[!_]*.py"))
PROCESSES = 2  # As many as CI has cores.
TIMEOUT_SECONDS = 300  # Several times what the slowest script takes with no kernel compiled.

# The command lines that reach all of a script's code, where one without arguments does not.
ARGUMENTS = {
    "bare": [["--figure", "{scratch}/bare.png"]],
    "noisy": [[], ["--train"]],
    "phase_table": [["all"]],
    "reproduce_paper": [["--output", "{scratch}", "--storage", "{scratch}/paper.sqlite"]],
    "tolerance": [["reference", "shots"]],
    "training": [["digits", "reference", "peers"]],
}


def run_smoke(name, arguments):
    """Run one script in a process of its own, since scripts set their threads as they start."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        command += [argument.format(scratch=scratch) for argument in arguments]
        try:
            subprocess.check_output(
                command,
                cwd=FOLDER.parent,
                env=os.environ | {SMOKE_VARIABLE: "1"},
                stderr=subprocess.STDOUT,
                timeout=TIMEOUT_SECONDS,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            output = (error.output or b"").decode(errors="replace")
            print(f"{name:16} FAILED: {error}\n{output}", flush=True)
            return False
    print(f"{name:16} ok {time.perf_counter() - start:5.1f} s", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(SCRIPTS)}")
    names = parser.parse_args().names or SCRIPTS
    if unknown := set(names) - set(SCRIPTS):
        parser.error(f"there is no script {unknown.pop()!r}; choose among {', '.join(SCRIPTS)}")
    with ThreadPoolExecutor(PROCESSES) as pool:
        runs = [
            (name, pool.submit(run_smoke, name, arguments))
            for name in names
            for arguments in ARGUMENTS.get(name, [[]])
        ]
    if failed := [name for name, run in runs if not run.result()]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
