"""A Gymnasium environment in which an agent places sandboxes.

env = gymnasium.make("sandtable.gym:Placement-v0", scenario="scenario.toml")
envs = gymnasium.make_vec("sandtable.gym:Placement-v0", num_envs=8, scenario="scenario.toml")
"""

import json
from collections import UserDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

from sandtable import _native
from sandtable.call import Call, Changes, Scenario
from sandtable.console import tell
from sandtable.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Observation: TypeAlias = NDArray[np.float32]

FIELDS = ("load", "cpu_use", "memory_use", "cached", "members")


class PlacementEnv(gymnasium.Env[Observation, SupportsIndex]):
    """An episode is one run of a scenario, and a step places one sandbox.

    The observation has a row for each node, whose `columns` are `fits` and then the `fields` of
    `sandtable.Candidates`. The row of a node that does not fit is all 0.

    The action is a node. If that does not fit, the next one that does is taken, and `info["node"]`
    says which. `action_masks` lets an agent avoid that.

    The reward is minus the seconds that sandboxes have lost, in waits to be ready and in slowed
    commands that have ended since the last step, and minus `loss_penalty` for each that was
    rejected or failed. The last step's `info["summary"]` is the summary of the run.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        fields: Sequence[str] = FIELDS,
        loss_penalty: float = 60.0,
        **changes: "Unpack[Changes]",
    ) -> None:
        if "policy" in changes or "seed" in changes:
            raise TypeError("the agent is the policy, and reset() takes the seed")
        call = Call(["PlacementEnv"])
        call.change(changes)
        call.operands.append(call.read(scenario))
        self._episodes = _native.Episodes(call.words()[1:], call.input, fields)
        tell(self._episodes.take_lines())
        self._owed = 0.0
        self.columns = ("fits", *fields)
        self.loss_penalty = loss_penalty
        shape = self._episodes.node_count, len(self.columns)
        self.observation_space = gymnasium.spaces.Box(0.0, np.finfo(np.float32).max, shape)
        self.action_space = gymnasium.spaces.Discrete(self._episodes.node_count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begins the run that `sandtable.run` makes with this seed, or else with a drawn one."""
        super().reset(seed=seed)
        seed = int(self.np_random.integers(1 << 31)) if seed is None else seed
        observation, delay_s, lost, summary = self._episodes.begin(seed)
        if summary is not None:
            raise InputError(f"with the seed {seed}, no sandbox comes to a policy to be placed")
        self._owed = delay_s + self.loss_penalty * lost
        return observation, {"seed": seed}

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        node, (observation, delay_s, lost, summary) = self._episodes.place(action)
        reward, self._owed = 0.0 - self._owed - delay_s - self.loss_penalty * lost, 0.0
        if summary is None:
            return observation, reward, False, False, {"node": node}
        # A vector environment would take a plain dict apart, into an array for each figure.
        return (
            observation,
            reward,
            True,
            False,
            {"node": node, "summary": UserDict(json.loads(summary))},
        )

    def action_masks(self) -> NDArray[np.bool_]:
        """Says of each node whether it fits."""
        return self._episodes.mask()

    def close(self) -> None:
        self._episodes.end()


gymnasium.register("Placement-v0", "sandtable.gym:PlacementEnv")
