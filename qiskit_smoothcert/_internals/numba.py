"""The parts of Numba outside its public interface that the kernels use. Importing this loads it."""

import gc
import hashlib
import pickle
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from numba import types
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.extending import lower_builtin, type_callable

CPU = cpu_target.target_context.codegen().magic_tuple()
"""The platform, the processor and its features, as Numba compiles for them."""
NO_REFERENCE_COUNTS = {"_nrt": False}


def ziggurat_tables() -> Any:
    """NumPy's tables for normal draws. `simulator.normals` does without them if this fails."""
    from numba.np.random import _constants

    return _constants


def link_into_callers(function: Callable[..., Any], *, inline: bool) -> None:
    """Let compiled code call `function`, which becomes machine code only as a part of its caller.

    With ``njit``, a function is optimized and assembled by itself, again in each function above
    it, and once more for each constant argument. That is most of the time of compiling.
    """

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags = Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model = "numpy"
        flags.forceinline = inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unassembled(target.codegen(), function.__name__)
        return compile_extra(typing, target, function, arguments, None, flags, {}, library)

    @wraps(function)
    def typer(*arguments: Any) -> Any:
        return compiled(tuple(map(types.unliteral, arguments))).signature

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, types.VarArg(types.Any))(emit)


class _OptimizedOnce(JITCodeLibrary):  # type: ignore[misc]
    """Numba's round on each function serves to prune reference counts, which kernels lack."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Unassembled(_OptimizedOnce):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class QuickCompiler(Compiler):  # type: ignore[misc]
    """A ``pipeline_class`` for a function without reference counts."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _OptimizedOnce(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        collects = gc.isenabled()
        gc.disable()  # Each collection would walk through all of Qiskit.
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


def cache_safely(dispatcher: Any, report: Callable[[str, str], None]) -> None:
    """As ``cache=True``, but a fault of the cache costs no more than compiling.

    `report` is given the cache's folder and the fault. Without a folder, this is a RuntimeError.
    """
    dispatcher._cache = _SafeCache(dispatcher.py_func, report)


class _Checksummed(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba would run damaged machine code, and crash or give wrong scores."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        data = dumps(super().reduce(compiled))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, data = payload
        if hashlib.sha256(data).digest() != checksum:
            raise ValueError("a checksum does not match")
        return super().rebuild(target_context, pickle.loads(data))


class _SafeCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Checksummed

    def __init__(self, function: Any, report: Callable[[str, str], None]) -> None:
        super().__init__(function)
        self._report = report

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # A damaged pickle can raise anything.
            try:
                self.flush()  # Saving reads the index too.
            except OSError:
                self.disable()
        self._report(self.cache_path, "has a damaged or unreadable file")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            self._report(self.cache_path, f"could not be written ({error.strerror})")
