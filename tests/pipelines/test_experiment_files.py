from datetime import date

import pytest

from models.errors import ExperimentError
from pipelines.experiments.loader import list_experiments, load_experiment, locate_experiment


def load_text(home, text, *overrides, name="mine"):
    home.create()
    file = home.experiments / f"{name}.toml"
    file.write_text(text)
    return load_experiment(home, file, overrides)


def test_only_symbols_is_needed(home):
    experiment = load_text(home, 'symbols = [" aaa ", "AAA", "bbb"]')
    assert experiment.symbols == ["AAA", "BBB"]
    assert (experiment.seeds, experiment.fill) == (list(range(10)), "next-open")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seedz = 3", "unknown key 'seedz'. Did you mean 'seeds'?"),
        ("Seeds = 3", "Did you mean 'seeds'?"),
        ("passes = 3", "Did you mean 'learner.passes'?"),
        ("[learner]\ngama = 0.5", "'learner.gama'. Did you mean 'learner.gamma'?"),
        ("[agent.double-dqn]\ngama = 0.5", "'agent.double-dqn.gama'"),
        ("[agent.duble-dqn]\ngamma = 0.5", "there is no agent 'duble-dqn'"),
        ("agents = ['dqn']\n[agent.dnq]\ngamma = 0.5", "[agent.dnq] is the name of no agent"),
        ("[search.space]\ngama = [0.5]", "'search.space.gama'"),
        ("[search.space]\ngamma = {low = 0, high = 2}", "search.space.gamma"),
        ("seeds = 0", "seeds: give a number from 1 to 1000"),
        ("seeds = 1_000_000_000", "seeds: give a number from 1 to 1000"),
        ("cost_bp = -1", "cost_bp"),
        ("cost_bp = nan", "cost_bp"),
        ('fill = "open"', "'next-open' or 'close'"),
        ('test_start = "soon"', "test_start"),
        ("test_start = 2016", "test_start"),
        ("test_start = 0", "test_start"),
        ('agents = ["dqm"]', "no agent 'dqm'"),
        ('agents = ["macd"]', "'macd' is a baseline"),
        ('baselines = ["rsy"]', "no baseline 'rsy'"),
        ('learner.features = ["rsi14"]', "no feature 'rsi14'. Choose from: rsi_14"),
        ('learner.reward = "gold"', "no reward 'gold'"),
        ('learner.reward = "trend"', "scores orders in lots"),
        ('learner.reward = "scaled-move"\naccount.kind = "cash"', "scores targets"),
        ('agents = ["a2c-continuous"]\naccount.kind = "cash"', "trades whole lots"),
        ("learner.continuous = true", "uses them: learner.continuous."),
        ("agents = ['dqn']\nlearner.clip = 0.1", "uses them: learner.clip."),
        ("[agent.a2c]\ndueling = true\n[agent.dqn]", "uses them: agent.a2c.dueling."),
        ("agents = ['sharpe']\nsearch.space.gamma = [0.5]", "uses them: search.space.gamma."),
        ("[learner]\nnetwork = 'lstm'\nwindow = 5\nbatch_norm = true", "learner.batch_norm."),
        ("learner.network = 'gru'", "learner.network: choose from mlp, lstm"),
        ("learner.hidden = [2048, 2048, 2048, 2048]", "weights"),
        ('extends = "mine"', "no experiment 'mine'"),
        ('extends = "mine.toml"', "extends itself"),
        ("seeds = ", "is not TOML"),
    ],
)
def test_a_mistake_is_named_in_one_line(home, text, message):
    with pytest.raises(ExperimentError) as error:
        load_text(home, f'symbols = ["A"]\n{text}')
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_shared_setting_goes_to_the_agents_that_have_it(home):
    text = "symbols = ['A']\nagents = ['ppo', 'dqn', 'sharpe']\n"
    text += "learner = { clip = 0.1, sees = ['gain'] }"
    ppo, dqn, sharpe = map(load_text(home, text).get_agent_config, ("ppo", "dqn", "sharpe"))
    assert (ppo.clip, dqn.sees, sharpe.sees) == (0.1, ["gain"], [])
    assert "clip" not in dqn.model_dump()


def test_missing_symbols_is_named(home):
    with pytest.raises(ExperimentError, match="'symbols' is missing"):
        load_text(home, "seeds = 1")


def test_extending_merges_tables_and_overrides_win(home):
    experiment = load_text(
        home,
        'extends = "us-dqn"\n[learner]\ngamma = 0.5',
        *("learner.passes=3", "symbols=005930,aapl", "source=files"),
        *("test_start=2017-01-03", "cost_bp=default"),
    )
    learner = experiment.get_agent_config("dqn")
    assert (learner.gamma, learner.passes, learner.window, learner.batch) == (0.5, 3, 90, 20)
    assert experiment.symbols == ["005930", "AAPL"]
    assert (experiment.source, experiment.test_start) == ("files", date(2017, 1, 3))
    assert experiment.cost_bp is None


def test_a_file_in_the_home_can_extend_the_built_in_that_it_hides(home):
    experiment = load_text(home, 'extends = "demo"\nseeds = 2', name="demo")
    assert locate_experiment(home, "demo").parent == home.experiments
    assert (experiment.seeds, experiment.source) == ([0, 1], "sample")


@pytest.mark.parametrize("name", ["<script>", "it's", "a..b", ".hidden", "index"])
def test_unsafe_names_are_refused(home, name):
    with pytest.raises(ExperimentError, match="cannot name an experiment"):
        load_text(home, 'symbols = ["A"]', name=name)
    assert name not in list_experiments(home)


def test_a_name_cannot_reach_outside_the_home(home, tmp_path):
    (tmp_path / "outside.toml").write_text('symbols = ["A"]')
    home.create()
    with pytest.raises(ExperimentError, match="no experiment"):
        locate_experiment(home, "../../outside")
