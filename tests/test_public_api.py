"""The public names and signatures, which released programs rely on.

After adding to them, record the result with: python -m tests.test_public_api
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".integrations", ".library", ".plots", ".results", ".stats", ".training"]


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def is_made_for_the_user(name):
    """Result types are made by the package alone, so their constructors are not public."""
    return name.startswith("results.") or name in (
        "Certificates", "training.History", "training.SNESSearch",
        "training.Sweep", "training.Trial",
    )  # fmt: skip


def members(kind):
    """Each public member's name and value; a field has no value."""
    fields = inspect.get_annotations(kind)
    for member in sorted({*vars(kind), *fields}):
        value = None if member in fields else getattr(kind, member)
        if not member.startswith(("_", "set_")):
            yield member, value


def public_objects():
    """Each public name with what it names, a class being followed by its members."""
    for suffix in MODULES:
        module = importlib.import_module(f"qiskit_smoothcert{suffix}")
        for short in module.__all__:
            name, value = f"{suffix}.{short}".lstrip("."), getattr(module, short)
            yield name, value
            if inspect.isclass(value):
                yield from ((f"{name}.{member}", own) for member, own in members(value))


def public_callables():
    """All that a user calls: functions, methods and constructors."""
    return {
        name: value
        for name, value in public_objects()
        if callable(value) and not (inspect.isclass(value) and is_made_for_the_user(name))
    }


def function_of(value):
    return value.__init__ if inspect.isclass(value) else value


def public_api():
    callables = public_callables()
    for name, value in public_objects():
        yield name + (signature(function_of(value)) if name in callables else "")


def section(docstring, title):
    """The indented lines under a heading of a Google-style docstring."""
    found = re.search(rf"^{title}:\n((?:(?:    .*)?\n)*)", docstring + "\n", re.MULTILINE)
    return found[1].rstrip() if found else ""


def docstring_of(value):
    """A constructor may be documented on its class or on itself."""
    own = inspect.getdoc(value) or ""
    return own + "\n" + (inspect.getdoc(value.__init__) or "") if inspect.isclass(value) else own


@pytest.mark.parametrize("name", public_callables())
def test_every_argument_is_documented(name):
    value = public_callables()[name]
    function = function_of(value)
    # A class may inherit a constructor that is written in C, whose arguments are not ours.
    arguments = set(inspect.signature(function).parameters) - {"self"}
    if inspect.ismethoddescriptor(function):
        arguments = set()
    entries = section(docstring_of(value), "Args")
    assert set(re.findall(r"^    \*{0,2}(\w+): \S", entries, re.MULTILINE)) == arguments


@pytest.mark.parametrize("name", public_callables())
def test_every_result_is_documented(name):
    value = public_callables()[name]
    if inspect.isclass(value):
        return
    if inspect.signature(value).return_annotation not in (None, "None"):
        assert section(docstring_of(value), "Returns")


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
