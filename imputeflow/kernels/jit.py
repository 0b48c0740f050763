"""Decorators that compile functions with numba on first use and cache the machine code on disk.

Compiled functions release the GIL and cannot allocate, so callers pass in all output and scratch
arrays. None uses full `fastmath`, which assumes that NaN never occurs; they test for NaN with
`value != value`.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Generic, ParamSpec, Self, TypeVar, cast

import numba
from numba import types
from numba.core import caching

_P = ParamSpec("_P")
_R = TypeVar("_R")
_R_co = TypeVar("_R_co", covariant=True)
# `_nrt=False` disables numba's reference counting, and with it allocation.
_NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_compile_lock = threading.Lock()


class LazyKernel(Generic[_P, _R_co]):
    """A function that is callable from Python, compiled for one signature on its first call."""

    def __init__(
        self,
        function: Callable[_P, _R_co],
        signature: tuple[types.Type, ...],
        allow_reassociation: bool,
    ) -> None:
        self._options = _NUMBA_OPTIONS | ({"fastmath": {"reassoc"}} if allow_reassociation else {})
        self._function = function
        self._signature = signature
        self._compiled: Callable[_P, _R_co] | None = None

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        return (self._compiled or self.compile())(*args, **kwargs)

    def compile(self) -> Callable[_P, _R_co]:
        """Return the compiled function, loading it from the cache or compiling it if necessary."""
        with _compile_lock:
            if self._compiled is None:
                dispatcher = numba.njit(**self._options)(self._function)
                dispatcher._cache = _MultiDirectoryCache(self._function)
                dispatcher.compile(self._signature)
                # Arguments of other types now raise instead of triggering a compilation.
                dispatcher.disable_compile()
                self._compiled = dispatcher
            return self._compiled


KERNEL_REGISTRY: list[LazyKernel[..., object]] = []


def jit_kernel(
    *signature: types.Type, allow_reassociation: bool = False
) -> Callable[[Callable[_P, _R]], LazyKernel[_P, _R]]:
    """Decorate a function that Python calls. `signature` has one numba type per parameter.

    `allow_reassociation` lets the compiler reorder floating-point sums in order to vectorize them.
    """

    def decorate(function: Callable[_P, _R]) -> LazyKernel[_P, _R]:
        kernel = LazyKernel(function, signature, allow_reassociation)
        KERNEL_REGISTRY.append(kernel)
        return kernel

    return decorate


def jit_helper(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorate a function that only compiled code calls."""
    compile_function = numba.njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)
    return cast(Callable[_P, _R], compile_function(function))


def jit_inline(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorate like `jit_helper`, but force inlining, for use in innermost loops."""
    compile_function = numba.njit(no_cpython_wrapper=True, forceinline=True, **_NUMBA_OPTIONS)
    return cast(Callable[_P, _R], compile_function(function))


def make_readonly_type(dtype: str, dimensions: int = 1) -> types.Array:
    """Return the numba type of a C-contiguous array that a kernel only reads."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def make_writable_type(dtype: str, dimensions: int = 1) -> types.Array:
    """Return the numba type of a C-contiguous array that a kernel writes to."""
    return types.Array(getattr(types, dtype), dimensions, "C")


def make_named_tuple_type(tuple_class: type, *field_types: types.Type) -> types.Type:
    """Return the numba type of a `NamedTuple` class, given its field types in order."""
    return types.BaseTuple.from_types(field_types, tuple_class)


class _MultiDirectoryCache(caching.NullCache):  # type: ignore[misc]
    """Reads from any of numba's cache directories, and writes to the first writable one.

    numba's default cache skips read-only directories, which loses kernels compiled into a
    read-only image, and it raises if no directory is writable.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        locator_classes = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            locator_classes.insert(0, caching.UserProvidedCacheLocator)
        self._caches = [_make_cache_class(locator)(function) for locator in locator_classes]

    def load_overload(self, signature: object, target_context: object) -> object:
        for directory_cache in self._caches:
            # Any error in a cached file is recoverable by compiling again.
            with suppress(Exception):
                # The public `load_overload` imports numba's whole compiler, which takes 0.3 s.
                compile_result = directory_cache._load_overload(signature, target_context)
                if compile_result is not None:
                    return compile_result
        _log_compilation_once()
        return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        for directory_cache in self._caches:
            with suppress(Exception):
                directory_cache.save_overload(signature, compile_result)
                return


@cache
def _make_cache_class(locator_class: type) -> type[caching.FunctionCache]:
    """Return a numba cache class that uses only the directory of `locator_class`."""

    class Locator(locator_class):  # type: ignore[misc]
        @classmethod
        def from_function(cls, function: Callable[..., object], source_path: str) -> Self:
            # Unlike the base class, do not require the directory to be writable.
            return cls(function, source_path)

        def get_source_stamp(self) -> bytes:
            return _hash_package_sources()

    class CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (Locator,)

    class SingleDirectoryCache(caching.FunctionCache):  # type: ignore[misc]
        _impl_class = CacheImplementation

    return SingleDirectoryCache


@cache
def _hash_package_sources() -> bytes:
    """Hash all of this package's sources, because kernels inline code from other files."""
    source_paths = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in source_paths)).digest()


@cache
def _log_compilation_once() -> None:
    logging.getLogger("imputeflow").warning(
        "imputeflow is compiling its kernels for this CPU. "
        "This takes a few seconds, and later runs reuse the result."
    )
