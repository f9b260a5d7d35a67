"""The code that runs in a training worker.

It imports no numerical library at module level, so a new process is configured before they load.
"""

import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from pipelines.runtime.process import configure_process, enable_reproducible_mkl

if TYPE_CHECKING:
    from models.rl.job import TrainedSeed, TrainingJob

_coordinator: Connection  # the pipe to the parent process, set by `initialize_worker`


def initialize_worker(coordinator: Connection) -> None:
    """Configure a pool process, which exits when the `coordinator` pipe closes.

    No worker therefore outlives a parent that fails or is killed.
    """
    global _coordinator

    def exit_on_disconnect() -> None:
        coordinator.poll(None)
        os._exit(0)

    configure_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_on_disconnect, daemon=True).start()
    _coordinator = coordinator


def send_progress(epoch_count: int) -> None:
    _coordinator.send(epoch_count)


def run_job(job: TrainingJob, on_epochs: Callable[[int], None]) -> list[TrainedSeed]:
    """Train the job's seeds, calling `on_epochs` with each number of epochs completed."""
    enable_reproducible_mkl()
    from models.rl.training import train_population  # torch takes seconds to import

    return train_population(job, on_epochs)
