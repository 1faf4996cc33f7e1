"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

from qiskit_smoothcert._internals.numba import (
    CPU,
    NO_REFERENCE_COUNTS,
    QuickCompiler,
    cache_safely,
    link_into_callers,
)
from qiskit_smoothcert._notes import warn

Function = TypeVar("Function", bound=Callable[..., Any])

VECTOR_BYTES = 64 if "+avx512f" in CPU[2] else 32

# Kernels allocate nothing, so they can do without reference counts.
_OPTIONS = {**NO_REFERENCE_COUNTS, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A function that only other kernels call."""
    link_into_callers(function, inline=False)
    return function


def inlined(function: Function) -> Function:
    """A small function that becomes part of its callers."""
    link_into_callers(function, inline=True)
    return function


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is given by its signature and its LLVM IR."""
    return cast(Callable[..., Any], numba.extending.intrinsic(typer))


@cache
def entry_point(function: Function, variant: str) -> Function:
    """`function` for calling from Python without the GIL, cached on disk where that is possible.

    Numba notices changes to the function's own file only, and processes that add variants to one
    cache entry at the same time can mix them up. So each variant of each version of the sources
    has a name, and thereby a cache entry, of its own.
    """
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{variant}_{_version()}"
    compiled = numba.njit(nogil=True, pipeline_class=QuickCompiler, **_OPTIONS)(named)
    with suppress(RuntimeError):  # There is no folder to write to.
        cache_safely(compiled, _warn_once)
    return cast(Function, compiled)


@cache
def _warn_once(folder: str, fault: str) -> None:
    warn(
        f"Numba's cache in {folder} {fault}, so the simulator is compiled again, with the same "
        "results; if this recurs, free some space there or set NUMBA_CACHE_DIR to another folder"
    )


@cache
def _version() -> str:
    """A hash of the processor and of every source that a kernel may include."""
    package = files(__name__.rsplit(".", 2)[0])
    sources = [package / "arrays.py", *(package / "kernels").iterdir()]
    digest = hashlib.sha256(repr(CPU).encode())
    for source in sorted(sources, key=lambda source: source.name):
        if source.name.endswith(".py"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
