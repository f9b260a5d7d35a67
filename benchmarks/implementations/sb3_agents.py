"""Stable-Baselines3, with one torch thread, fused Adam and minimal environments."""

import time
from itertools import pairwise

import gymnasium
import numpy as np
import torch
import workload
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

FUSED = {"optimizer_class": torch.optim.Adam, "optimizer_kwargs": {"fused": True}}
MAX_LSTM_STEPS = 200_000


class StockEnv(gymnasium.Env):
    """Hold, buy a share or sell them all, for the sign of the realised profit."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1 + workload.WINDOW,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self):
        self.prices = workload.load_stock_prices()
        changes = workload.build_windows(
            np.diff(self.prices, prepend=self.prices[0]), workload.WINDOW
        )
        self.states = np.pad(changes, ((0, 0), (1, 0)))

    def reset(self, seed=None, options=None):
        self.bar, self.shares, self.cost_basis = 0, 0, 0.0
        return self.states[0].copy(), {}

    def step(self, action):
        price, reward = self.prices[self.bar], 0.0
        if action == 1:
            self.shares, self.cost_basis = self.shares + 1, self.cost_basis + price
        elif action == 2:
            reward = np.sign(self.shares * price - self.cost_basis) if self.shares else -1.0
            self.shares, self.cost_basis = 0, 0.0
        self.bar += 1
        state = self.states[self.bar].copy()
        state[0] = self.shares * self.prices[self.bar] - self.cost_basis
        return state, reward, False, self.bar == len(self.prices) - 1, {}


class PlantedEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (workload.LSTM_WINDOW,))
    action_space = gymnasium.spaces.Discrete(3)
    changes = workload.generate_planted_changes()
    states = workload.build_windows(changes, workload.LSTM_WINDOW)

    def reset(self, seed=None, options=None):
        self.bar = 0
        return self.states[0], {}

    def step(self, action):
        self.bar += 1
        reward = (action - 1) * self.changes[self.bar]
        return self.states[self.bar], reward, False, self.bar == workload.TRAINING_BARS - 1, {}


class MlpExtractor(BaseFeaturesExtractor):
    """The hidden layers, shared by actor and critic."""

    def __init__(self, space):
        super().__init__(space, workload.HIDDEN[-1])
        sizes = pairwise([*space.shape, *workload.HIDDEN])
        self.layers = nn.Sequential(*(x for size in sizes for x in (nn.Linear(*size), nn.ReLU())))

    def forward(self, states):
        return self.layers(states)


class LstmExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, workload.LSTM_HIDDEN[-1])
        sizes = pairwise([1, *workload.LSTM_HIDDEN])
        self.layers = nn.ModuleList(nn.LSTM(*size, batch_first=True) for size in sizes)

    def forward(self, states):
        x = states[..., None]
        for layer in self.layers:
            x = layer(x)[0]
        return nn.functional.leaky_relu(x[:, -1])


def time_training(seeds, create_model):
    create_model(0)  # the first optimiser imports much of torch
    start_time = time.perf_counter()
    for seed in seeds:
        create_model(seed).learn(workload.STEP_COUNT)
    return {"seconds": time.perf_counter() - start_time}


def time_dqn(seeds):
    settings = {"buffer_size": workload.BUFFER_SIZE, "learning_starts": workload.BUFFER_SIZE}
    settings |= {
        "train_freq": workload.TRAIN_INTERVAL,
        "gradient_steps": workload.BUFFER_SIZE // workload.BATCH_SIZE,
    }
    settings |= {
        "batch_size": workload.BATCH_SIZE,
        "target_update_interval": 20,
        "gamma": workload.GAMMA,
    }
    settings |= {"exploration_fraction": 0.05, "exploration_final_eps": 0.1}
    settings["policy_kwargs"] = FUSED | {"net_arch": workload.HIDDEN}
    return time_training(
        seeds,
        lambda seed: DQN("MlpPolicy", StockEnv(), workload.LEARNING_RATE, seed=seed, **settings),
    )


def time_a2c(seeds):
    settings = {"n_steps": workload.TRAIN_INTERVAL, "gamma": workload.GAMMA, "use_rms_prop": False}
    settings["policy_kwargs"] = FUSED | {"net_arch": [], "features_extractor_class": MlpExtractor}
    return time_training(
        seeds,
        lambda seed: A2C("MlpPolicy", StockEnv(), workload.LEARNING_RATE, seed=seed, **settings),
    )


def time_lstm(seeds):
    """Each seed stops as soon as it reaches the target. Evaluation is not timed."""
    env_count, seconds, ratios = 16, 0.0, []
    settings = {
        "buffer_size": 5000,
        "batch_size": workload.LSTM_BATCH_SIZE,
        "gamma": workload.LSTM_GAMMA,
    }
    settings |= {
        "train_freq": workload.LSTM_BATCH_SIZE // env_count,
        "target_update_interval": 1000,
    }
    settings |= {"exploration_initial_eps": 1, "exploration_final_eps": 1}
    settings["policy_kwargs"] = FUSED | {"net_arch": [], "features_extractor_class": LstmExtractor}
    test_states = PlantedEnv.states[-workload.TEST_BARS - 1 : -1]
    for seed in seeds:
        envs = DummyVecEnv([PlantedEnv] * env_count)
        model, ratio = (
            DQN("MlpPolicy", envs, workload.LSTM_LEARNING_RATE, seed=seed, **settings),
            0.0,
        )
        while ratio < workload.TARGET_PROFIT_RATIO and model.num_timesteps < MAX_LSTM_STEPS:
            start_time = time.perf_counter()
            model.learn(workload.EVALUATION_INTERVAL, reset_num_timesteps=False)
            seconds += time.perf_counter() - start_time
            ratio = workload.compute_profit_ratio(
                model.predict(test_states, deterministic=True)[0] - 1
            )
        ratios.append(ratio)
    return {"seconds": seconds, "profit": np.mean(ratios)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    workload.run_workload(dqn=time_dqn, a2c=time_a2c, lstm=time_lstm)
