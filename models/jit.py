"""Numba kernels, whose machine code is cached on disk until any source file of `models` changes.

Numba's own cache watches only a kernel's file, though the machine code includes the kernels that
it calls, and two processes that compile at once can corrupt its index. It has no public hook for
either, so this overrides private ones, and pyproject.toml puts a ceiling on Numba.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from filelock import FileLock
from numba import njit
from numba.core.caching import FunctionCache


def _read_sources(directory: Traversable) -> Iterator[bytes]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _read_sources(entry)


_DIGEST = sha256(b"".join(_read_sources(files("models")))).hexdigest()


class _Cache(FunctionCache):
    def _index_key(self, *arguments: Any) -> tuple:
        return *super()._index_key(*arguments), _DIGEST

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        """Numba enters this around each load and save."""
        with FileLock(f"{self.cache_path}/kernels.lock"):
            yield


def kernel(function: Callable, **options: Any) -> Callable:
    """`numba.njit` with that cache."""
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = njit(function, **options)
    compiled._cache = _Cache(function)
    return compiled


inlined_kernel = partial(kernel, forceinline=True)


def is_stored(compiled: Any) -> bool:
    """Whether the disk holds machine code for the kernel's present source."""
    return any(_DIGEST in key for key in compiled._cache._cache_file._load_index())
