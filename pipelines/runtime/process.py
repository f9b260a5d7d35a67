"""Process-wide settings, which only tradetrial's own entry points apply."""

import gc
import os


def configure_process() -> None:
    """Tune the garbage collector, Polars' allocator, BLAS and MKL.

    Call it before importing NumPy, Polars or torch, which read these variables as they load.
    """
    # Importing Dagster and torch allocates a million objects, and scanning them takes 0.6 s.
    gc.set_threshold(50_000)
    # By default Polars returns freed pages within half a second, and a large import then faults
    # them in again. With few arenas, one thread reuses what another has freed. An inherited value
    # is overwritten, because Polars also sets this variable in a parent process.
    arena_count = max(1, (os.cpu_count() or 1) // 2)
    os.environ["_RJEM_MALLOC_CONF"] = (
        f"dirty_decay_ms:10000,oversize_threshold:0,narenas:{arena_count}"
    )
    os.environ.setdefault("POLARS_THP", "1")  # huge pages cut page faults by three quarters
    # Each core runs a whole job, so additional BLAS threads would only spin-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    enable_reproducible_mkl()


def enable_reproducible_mkl() -> None:
    """Make weights independent of which seeds train together. Call it before importing torch.

    MKL's rounding otherwise depends on the memory alignment of each matrix.
    """
    os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")
