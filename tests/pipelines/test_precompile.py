import psutil
import pytest

from models import jit
from models.rl.kernels import td
from models.rl.kernels.precompile import precompile_kernels
from models.rl.training import train_population
from pipelines.training.precompile import precompile_in_background
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import make_config, make_fold, make_job


@pytest.mark.slow
def test_training_calls_the_kernel_signature_that_is_precompiled():
    market = make_market(make_bars(generate_random_walk(400)))
    train_population(
        make_job(market, make_fold(market, 250, 300), make_config("double-dqn", passes=1), (0, 1))
    )
    training_signatures = td.update_q_network.signatures
    precompile_kernels()
    assert td.update_q_network.signatures == training_signatures


@pytest.mark.parametrize(("stored", "process_count"), [(False, 1), (True, 0)])
def test_precompilation_runs_only_if_needed_and_ends_with_the_run(
    stored, process_count, monkeypatch
):
    monkeypatch.setattr(jit, "is_stored", lambda _: stored)
    existing = set(psutil.Process().children())
    with precompile_in_background():
        started = set(psutil.Process().children()) - existing
    assert len(started) == process_count
    assert not any(process.is_running() for process in started)
