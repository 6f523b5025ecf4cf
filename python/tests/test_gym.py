"""The environment in which an agent places sandboxes."""

import warnings
from typing import Any

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import learn
import sandtable
from sandtable.gym import PlacementEnv

NAME = "sandtable.gym:Placement-v0"
# Four commands of 1 s at once, on two nodes of one core that may each hold three.
CROWD = {
    "nodes": {"n": {"count": 2, "cores": 1, "cpu_overcommit": 3}},
    "workloads": {"w": {"count": 4, "exec": {"cpu": "1s"}}},
}


def test_it_passes_gymnasiums_check_with_no_warning() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(NAME, scenario=learn.SCENARIO).unwrapped)


# On a node with n of them, each loses n - 1 seconds. The fourth on one node does not fit there.
@pytest.mark.parametrize(
    ("actions", "nodes", "lost_s"),
    [([0, 1, 0, 1], [0, 1, 0, 1], 4), ([1, 1, 1, 1], [1, 1, 1, 0], 6)],
)
def test_the_reward_is_the_time_that_is_lost(
    actions: list[int], nodes: list[int], lost_s: int
) -> None:
    env = PlacementEnv(CROWD)
    env.reset()
    _, rewards, ends, _, infos = zip(*map(env.step, actions), strict=True)
    assert sum(rewards) == pytest.approx(-lost_s)
    assert (ends, [it["node"] for it in infos]) == ((False, False, False, True), nodes)
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)


def test_a_wait_and_a_loss_count_and_a_full_node_shows(rounds: dict[str, Any]) -> None:
    for keys, steps, harm in (({}, 12, 6 * 10), ({"scheduler.when_full": "reject"}, 6, 6 * 7)):
        env = PlacementEnv(rounds, set=keys, fields=["sandboxes"], loss_penalty=7)
        env.reset()
        observations, rewards, *_ = zip(*(env.step(0) for _ in range(3)), strict=True)
        assert [it.tolist() for it in observations[1:]] == [[[1, 2], [1, 0]], [[0, 0], [1, 0]]]
        assert env.action_masks().tolist() == [False, True]
        assert sum(rewards) + sum(env.step(0)[1] for _ in range(steps - 3)) == -harm


def test_an_episode_is_the_run_of_the_same_policy_and_seed() -> None:
    env = PlacementEnv(learn.SCENARIO)
    (observation, _), has_ended = env.reset(seed=5), False
    while not has_ended:
        load = np.where(observation[:, 0], observation[:, env.columns.index("load")], np.inf)
        observation, _, has_ended, _, info = env.step(load.argmin())
    assert info["summary"] == sandtable.run(learn.SCENARIO, seed=5, policy="least-loaded").summary


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_vector_form_plays_side_by_side_and_starts_again(mode: str) -> None:
    envs = gymnasium.make_vec(NAME, 2, vectorization_mode=mode, scenario=CROWD)
    envs.reset(seed=1)
    for _ in range(2):
        steps = [envs.step(np.array([turn % 2, 1])) for turn in range(5)]
        assert sum(it[1] for it in steps).tolist() == pytest.approx([-4, -6])
        assert steps[3][4]["summary"][1]["nodes"]["peak_sandboxes"] == 3
    envs.close()


def test_what_cannot_be_played_is_refused() -> None:
    with pytest.raises(ValueError, match="none of the fields"):
        PlacementEnv(CROWD, fields=["lod"])
    with pytest.raises(sandtable.InputError, match="no sandbox comes"):
        PlacementEnv(CROWD, set={"workloads.w.cpu": 9}).reset()
    env = PlacementEnv(CROWD)
    env.reset()
    with pytest.raises(ValueError, match="no node 2"):
        env.step(2)


def test_one_generation_of_the_example_learns_to_avoid_busy_nodes() -> None:
    table = learn.compare(learn.train(seconds=0), seeds=2).points.to_pydict()
    slowdown = dict(zip(table["scheduler.policy"], table["exec_slowdown.mean"], strict=True))
    assert slowdown["learned"] < slowdown["random"]
