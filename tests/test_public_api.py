"""The public names and signatures, which released programs rely on.

After adding to them, record the result with: python -m tests.test_public_api
"""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".integrations", ".library", ".plots", ".results", ".stats", ".training"]


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(name, kind):
    """Result types are made by the package alone, so their constructors are not public."""
    made_for_the_user = name.startswith("results.") or name in (
        "Certificates", "training.History", "training.SNESSearch",
        "training.Sweep", "training.Trial",
    )  # fmt: skip
    yield name if made_for_the_user else name + signature(kind.__init__)
    fields = inspect.get_annotations(kind)
    for member in sorted({*vars(kind), *fields}):
        value = None if member in fields else getattr(kind, member)
        if not member.startswith(("_", "set_")):
            yield f"{name}.{member}" + (signature(value) if callable(value) else "")


def public_api():
    for suffix in MODULES:
        module = importlib.import_module(f"qiskit_smoothcert{suffix}")
        for short in module.__all__:
            name, value = f"{suffix}.{short}".lstrip("."), getattr(module, short)
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name + (signature(value) if callable(value) else "")


def test_public_signatures_are_as_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, qiskit_smoothcert.integrations; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"numba", "qiskit_aer", "qiskit_ibm_runtime", "sklearn", "matplotlib", "optuna"}
    assert not heavy & set(loaded.stdout.split())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
