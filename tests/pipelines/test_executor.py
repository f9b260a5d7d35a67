import os
from types import SimpleNamespace

import psutil
import pytest

from pipelines.training.executor import get_worker_count


@pytest.mark.parametrize(
    ("gigabytes", "bar_count", "expected"), [(16, 10_000, 8), (16, 9_000_000, 2), (1, 9_000_000, 1)]
)
def test_default_workers_fit_in_memory(monkeypatch, gigabytes, bar_count, expected):
    monkeypatch.delenv("TRADETRIAL_WORKERS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 32)
    memory = SimpleNamespace(available=gigabytes * 1e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert get_worker_count(bar_count) == expected
