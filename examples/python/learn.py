"""Learns a placement policy on the CPU, and tries it on seeds that it has never seen.

    python examples/python/learn.py [SECONDS]

The policy scores each node by a weighted sum of its fields. The cross-entropy method finds the
weights: it draws many, plays an episode with each, and draws again around the best.
"""

import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from numpy.typing import NDArray

import sandtable

SCENARIO = Path(__file__).parents[1] / "policies" / "by-use.toml"
FIELDS = ("load", "cpu_use")
POPULATION, ELITE = 24, 6
# Training takes its seeds from below this one, and the comparison from it upwards.
UNSEEN = 1_000_000


def play(
    envs: gymnasium.vector.SyncVectorEnv, weights: NDArray[np.float64], seed: int
) -> NDArray[np.float64]:
    """Returns the reward of each row of weights, on the same sandboxes."""
    observations, _ = envs.reset(seed=[seed] * POPULATION)
    returns, is_playing = np.zeros(POPULATION), np.ones(POPULATION, bool)
    while is_playing.any():
        scores = np.einsum("enf,ef->en", observations[..., 1:], weights)
        actions = np.where(observations[..., 0] > 0, scores, -np.inf).argmax(axis=1)
        observations, rewards, has_ended, _, _ = envs.step(actions)
        returns += rewards * is_playing
        is_playing &= ~has_ended
    return returns


def train(seconds: float) -> NDArray[np.float64]:
    envs = gymnasium.make_vec(
        "sandtable.gym:Placement-v0", num_envs=POPULATION, scenario=SCENARIO, fields=FIELDS
    )
    assert isinstance(envs, gymnasium.vector.SyncVectorEnv)
    rng, deadline = np.random.default_rng(1), time.monotonic() + seconds
    mean, spread = np.zeros(len(FIELDS)), np.ones(len(FIELDS))
    for generation in range(UNSEEN):
        weights = rng.normal(mean, spread, (POPULATION, len(FIELDS)))
        # Only the direction of the weights decides anything.
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        returns = play(envs, weights, seed=generation)
        elite = weights[returns.argsort()[-ELITE:]]
        # One episode is noisy, so each generation counts for less than the one before.
        step = max(0.05, 1 / (generation + 1))
        mean += step * (elite.mean(axis=0) - mean)
        spread += step * (elite.std(axis=0) + 0.02 - spread)
        if generation % 20 == 0:
            print(f"generation {generation}: {-returns.mean():.0f} s lost, weights {mean.round(2)}")
        if time.monotonic() > deadline:
            break
    envs.close()
    return mean


def compare(weights: NDArray[np.float64], seeds: int = 20) -> sandtable.Sweep:
    def learned(nodes: sandtable.Candidates) -> int:
        return int((weights @ [getattr(nodes, field) for field in FIELDS]).argmax())

    built_in = ["least-loaded", "power-of-k", "round-robin", "random", "best-fit"]
    return sandtable.sweep(
        SCENARIO,
        {"scheduler.policy": [learned, *built_in]},
        set={"scheduler.options": {}},
        seed=UNSEEN,
        seeds=seeds,
        show=["exec_slowdown.mean", "exec_slowdown.p99"],
    )


if __name__ == "__main__":
    print(compare(train(float(sys.argv[1]) if sys.argv[1:] else 100)))
