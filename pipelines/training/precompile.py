"""Compiles the slowest kernels in a subprocess while the first run after an install loads data."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import DEVNULL, Popen

from pipelines.runtime.process import configure_process


@contextmanager
def precompile_in_background() -> Iterator[None]:
    """If the subprocess fails or finishes too late, each kernel is compiled on first use."""
    from models.rl.kernels.precompile import is_precompiled

    if is_precompiled():
        yield
        return
    with Popen([sys.executable, "-Pm", __name__], stdout=DEVNULL, stderr=DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    configure_process()  # before Numba is imported
    from models.rl.kernels.precompile import precompile_kernels

    precompile_kernels()
