"""The parts of Numba outside its public interface that the kernels use. Importing this loads it."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

CPU = cpu_target.target_context.codegen().magic_tuple()
"""The platform, the processor and its features, as Numba compiles for them."""
NO_REFERENCE_COUNTS = {"_nrt": False}


def ziggurat_tables() -> Any:
    """NumPy's tables for normal draws. `simulator.normals` does without them if this fails."""
    from numba.np.random import _constants

    return _constants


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
