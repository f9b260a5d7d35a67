"""Only tradetrial's own entry points change process-wide settings."""

import os
import subprocess
import sys

import pytest

VARIABLES = ("_RJEM_MALLOC_CONF", "POLARS_THP", "OPENBLAS_NUM_THREADS", "MKL_CBWR")


def run_python(code):
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_importing_the_api_leaves_the_callers_process_unchanged():
    run_python(f"""
import gc, os, polars
def get_state(): return gc.get_threshold(), [os.environ.get(name) for name in {VARIABLES}]
expected = get_state()
import pipelines.api
assert get_state() == expected
""")


@pytest.mark.parametrize("module", ["pipelines.cli", "pipelines.training.worker"])
def test_an_entry_point_loads_no_numerical_library_before_it_is_configured(module):
    run_python(f"import sys, {module}; assert not {{'numpy', 'polars'}} & set(sys.modules)")
