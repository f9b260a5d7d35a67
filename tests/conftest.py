import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from pipelines.runtime.process import configure_process
from warehouse.storage.home import Home

configure_process()  # before any test imports torch, so that MKL's rounding is reproducible
sys.modules["triton"] = None  # torch's optimisers would import it, and it prints leaks at exit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRADETRIAL_HOME", str(tmp_path / "home"))
    return Home.from_environment()


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("TRADETRIAL_TEST_DATA")
    if not directory:
        pytest.skip("TRADETRIAL_TEST_DATA does not name a directory of real market files")
    return Path(directory).resolve()
