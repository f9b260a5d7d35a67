"""Rejax: the whole training compiled by JAX, with the seeds vmapped."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import workload
from flax import linen, struct
from gymnax.environments import environment, spaces
from rejax import DQN
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

PRICES = jnp.array(workload.load_stock_prices())
CHANGES = jnp.array(workload.build_windows(np.diff(PRICES, prepend=PRICES[0]), workload.WINDOW))


@struct.dataclass
class AccountState(environment.EnvState):
    shares: float
    cost_basis: float


class StockEnv(environment.Environment):
    """Hold, buy a share or sell them all, for the sign of the realised profit."""

    default_params = environment.EnvParams(max_steps_in_episode=len(PRICES) - 1)

    def reset_env(self, key, params):
        state = AccountState(time=0, shares=0.0, cost_basis=0.0)
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        price, buys, keeps = PRICES[state.time], action == 1, action != 2
        sale = jnp.where(state.shares > 0, jnp.sign(state.shares * price - state.cost_basis), -1.0)
        shares, cost_basis = (
            (state.shares + buys) * keeps,
            (state.cost_basis + buys * price) * keeps,
        )
        state = AccountState(time=state.time + 1, shares=shares, cost_basis=cost_basis)
        return self.get_obs(state), state, sale * ~keeps, jnp.array(False), {}

    def get_obs(self, state, params=None, key=None):
        return jnp.append(state.shares * PRICES[state.time] - state.cost_basis, CHANGES[state.time])

    def action_space(self, params=None):
        return spaces.Discrete(3)

    def observation_space(self, params=None):
        return spaces.Box(-jnp.inf, jnp.inf, (1 + workload.WINDOW,))


def time_dqn(seeds):
    """The ten steps between updates run as parallel environments, which is faster."""
    start_time = time.perf_counter()
    settings = {
        "num_envs": workload.TRAIN_INTERVAL,
        "num_epochs": workload.BUFFER_SIZE // workload.BATCH_SIZE,
    }
    settings |= {
        "buffer_size": workload.BUFFER_SIZE,
        "fill_buffer": workload.BUFFER_SIZE - 1,
        "gamma": workload.GAMMA,
    }
    settings |= {
        "total_timesteps": workload.STEP_COUNT,
        "eval_freq": workload.STEP_COUNT,
        "ddqn": False,
    }
    settings |= {"batch_size": workload.BATCH_SIZE, "learning_rate": workload.LEARNING_RATE}
    network = EpsilonGreedyPolicy(DiscreteQNetwork)(
        hidden_layer_sizes=workload.HIDDEN, action_dim=3, activation=linen.relu
    )
    algorithm = DQN.create(env=StockEnv(), target_update_freq=20, **settings).replace(
        agent=network, eval_callback=lambda *_: 0, skip_initial_evaluation=True
    )
    train = jax.vmap(lambda seed: algorithm.train(jax.random.PRNGKey(seed))[0].q_ts.params)
    jax.block_until_ready(jax.jit(train)(jnp.array(seeds)))
    return {"seconds": time.perf_counter() - start_time}


if __name__ == "__main__":
    workload.run_workload(dqn=time_dqn)
