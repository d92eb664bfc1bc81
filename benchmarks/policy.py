"""The default DQN beside Stable-Baselines3's, with the RL Zoo's settings, on LunarLander-v3."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import hardware, measure
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import draw_seeds, play
from nightmill.lib.policy.hyperparameters import choose_hyperparameters
from nightmill.lib.policy.network import Floats, Integers
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train

SOLVED = 200
PEER_STEPS, PEER_CHECK_EVERY = 100_000, 10_000
ZOO: dict[str, Any] = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.99,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}


@dataclass(frozen=True)
class Trained:
    steps: int
    mean_return: float
    """On 100 episodes that played no part in training."""
    cpu: float
    first_solved: float | None
    """CPU seconds until a checkpoint's mean return on the validation episodes first reached SOLVED."""


def nightmill(settings: PolicySettings, seed: int) -> Trained:
    """The clock includes the episodes that choose the checkpoint."""
    environment, dqn, seeds = open_environment(settings), choose_hyperparameters(settings), draw_seeds(seed, 100)
    checkpoints, first_solved, start = [], None, time.process_time()
    with threadpool_limits(1):
        for point in train(environment, dqn, seeds):
            checkpoints.append(point)
            if first_solved is None and point.score >= SOLVED:
                first_solved = time.process_time() - start
        kept = choose(environment, dqn, seeds, checkpoints)
        cpu = time.process_time() - start
        episodes = play(environment, kept.network.act, seeds.test, dqn.gamma)
    return Trained(checkpoints[-1].step, float(episodes.returns.mean()), cpu, first_solved)


def peer(settings: PolicySettings, seed: int) -> Trained:
    """The clock stops while checkpoints are played, since the peer does not use them."""
    import torch  # Slow to load, and only the peer's process needs it.
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    environment, seeds = open_environment(settings), draw_seeds(seed, 100)
    model = DQN("MlpPolicy", settings.env, seed=seed, device="cpu", **ZOO)

    def act(states: Floats) -> Integers:
        return np.asarray(model.predict(states, deterministic=True)[0])

    first_solved, start = None, time.process_time()

    def check(*_: object) -> bool:
        nonlocal first_solved, start
        if first_solved is None and model.num_timesteps % PEER_CHECK_EVERY == 0:
            paused = time.process_time()
            if play(environment, act, seeds.validation, model.gamma).returns.mean() >= SOLVED:
                first_solved = paused - start
            start += time.process_time() - paused
        return True

    model.learn(PEER_STEPS, check)
    cpu = time.process_time() - start
    episodes = play(environment, act, seeds.test, model.gamma)
    return Trained(PEER_STEPS, float(episodes.returns.mean()), cpu, first_solved)


def rows(name: str, side: Callable[[PolicySettings, int], Trained], seeds: int) -> list[Trained]:
    runs = []
    for seed in range(seeds):
        run = measure(partial(side, PolicySettings(), seed)).result
        solved = "never" if run.first_solved is None else f"{run.first_solved:.0f}"
        print(f"| {name} | {seed} | {run.steps:,} | {run.mean_return:.1f} | {run.cpu:.0f} | {solved} |", flush=True)
        runs.append(run)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-seeds", type=int, default=1, help="each takes several minutes")
    options = parser.parse_args()
    print(hardware("gymnasium", "numpy", "numba", "stable-baselines3", "torch"), end="\n\n")
    print(f"| DQN | Seed | Steps | Mean return | CPU s | CPU s to {SOLVED} |\n| --- | --- | --- | --- | --- | --- |")
    ours, theirs = rows("nightmill", nightmill, options.seeds), rows("Stable-Baselines3", peer, options.peer_seeds)
    if ours:
        returns = [run.mean_return for run in ours]
        print(f"\nnightmill's mean return is {fmean(returns):.1f}, and {min(returns):.1f} on its worst seed.")
    if ours and theirs:
        ratio = fmean(run.cpu for run in theirs) / fmean(run.cpu for run in ours)
        print(f"Stable-Baselines3 takes {ratio:.1f} times the CPU time.")


if __name__ == "__main__":
    main()
