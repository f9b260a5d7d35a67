"""Times a whole command, with the peak memory of all its processes together."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

TRADETRIAL = Path(sys.executable).with_name("tradetrial")


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.gigabytes:5.2f} GB"


def measure_command(command: list, home: Path, **variables: str) -> Usage:
    os.sync()  # so that earlier writes are not timed
    with tempfile.TemporaryFile("w+") as log:
        start_time, peak = time.perf_counter(), 0
        environment = os.environ | {"TRADETRIAL_HOME": str(home)} | variables
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            time.sleep(min(0.2, 0.005 + (time.perf_counter() - start_time) / 100))
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return Usage(time.perf_counter() - start_time, peak / 1e9)
