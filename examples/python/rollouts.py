"""An RL loop from end to end, over real sandboxes: reset by restore, and step by command.

    python examples/python/rollouts.py

It needs E2B's SDK, and a host on which `sim doctor --on container` is content. The task is to
leave a file named `done` in a sandbox, and the agent has four commands to choose from.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np
from e2b import Sandbox
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

import sandtable

CLUSTER = {"nodes": {"n": {"cores": 1}}, "workloads": {"base": {"cpu": 0.05, "memory": "64MiB"}}}
COMMANDS = ("mv locked done", "mv draft locked", "mv locked draft", "ls")
# The observation is the position here of the file that the sandbox has.
FILES = ("draft", "locked", "done")

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class SandboxVectorEnv(VectorEnv[Numbers, Numbers, NDArray[Any]]):
    """Sandboxes that all start from one snapshot. An episode ends at `done`, or after `horizon`."""

    def __init__(self, cluster: sandtable.Cluster, count: int, horizon: int = 4) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs, self.horizon, self.settings = count, horizon, cluster.settings
        self.single_observation_space = gymnasium.spaces.Discrete(len(FILES))
        self.single_action_space = gymnasium.spaces.Discrete(len(COMMANDS))
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        with Sandbox.create(**self.settings) as source:
            source.commands.run("touch draft")
            self.snapshot = source.create_snapshot().snapshot_id
        self.boxes: dict[int, Sandbox] = {}
        self.steps = np.zeros(count, np.int64)
        self.threads = ThreadPoolExecutor(count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Numbers, dict[str, Any]]:
        super().reset(seed=seed)
        return np.array(self.restore(range(self.num_envs))), {}

    def step(
        self, actions: Numbers
    ) -> tuple[Numbers, NDArray[np.float64], Flags, Flags, dict[str, Any]]:
        lines = [COMMANDS[action] for action in actions]
        files = np.array(list(self.threads.map(self.run, range(self.num_envs), lines)))
        self.steps += 1
        is_done = files == FILES.index("done")
        is_late = ~is_done & (self.steps >= self.horizon)
        last, over = files.copy(), is_done | is_late
        files[over] = self.restore(np.flatnonzero(over).tolist())
        return (
            files,
            is_done.astype(np.float64),
            is_done,
            is_late,
            {"final_obs": last, "_final_obs": over},
        )

    def close_extras(self, **keywords: Any) -> None:
        list(self.threads.map(lambda box: box.kill(), self.boxes.values()))
        Sandbox.delete_snapshot(self.snapshot, **self.settings)
        self.threads.shutdown()

    def run(self, slot: int, line: str) -> int:
        said = self.boxes[slot].commands.run(f"{line} >/dev/null 2>&1; ls").stdout
        return FILES.index(said.strip())

    def restore(self, slots: Sequence[int]) -> list[int]:
        def one(slot: int) -> int:
            if slot in self.boxes:
                self.boxes[slot].kill()
            self.boxes[slot], self.steps[slot] = Sandbox.create(self.snapshot, **self.settings), 0
            return self.run(slot, "true")

        return list(self.threads.map(one, slots))


def learn(envs: SandboxVectorEnv, steps: int) -> list[str]:
    """Learns the value of each command by Q-learning, and returns the best for each file."""
    rng, values = np.random.default_rng(1), np.zeros((len(FILES), len(COMMANDS)))
    files, _ = envs.reset()
    for _ in range(steps):
        actions = rng.integers(len(COMMANDS), size=envs.num_envs)
        following, rewards, _, _, info = envs.step(actions)
        values[files, actions] = rewards + 0.9 * values[info["final_obs"]].max(axis=1)
        files = following
    return [COMMANDS[best] for best in values[:-1].argmax(axis=1)]


def main(steps: int = 20) -> tuple[list[str], sandtable.Run | None]:
    with sandtable.serve(CLUSTER, on="container") as cluster:
        envs = SandboxVectorEnv(cluster, count=4)
        plan = learn(envs, steps)
        envs.close()
    return plan, cluster.result


if __name__ == "__main__":
    plan, result = main()
    print(result, "The agent's plan: " + ", then ".join(plan), sep="\n")
