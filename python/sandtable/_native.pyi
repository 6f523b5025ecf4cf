from collections.abc import Callable, Sequence
from typing import SupportsIndex, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

__all__ = ["VERSION", "Candidates", "Command", "Episodes"]

VERSION: str

@final
class Candidates:
    """One sandbox, and the nodes that fit it, in order. Each field of the nodes is a NumPy array.

    It can be read only while the policy is being called. The arrays are the policy's to keep.
    """

    def __len__(self) -> int: ...
    @property
    def workload(self) -> str:
        """The name of the sandbox's workload, or `pools.NAME` for a member of a pool."""
    @property
    def project(self) -> str | None:
        """The name of the sandbox's project, if it has one."""
    @property
    def group(self) -> int | None:
        """The number of the sandbox's group within its workload, if that has a `group`."""
    @property
    def image(self) -> tuple[tuple[str, int], ...]:
        """The name and the variant of each layer of the sandbox's image, the top one first."""
    @property
    def cpu(self) -> float:
        """The cores that the sandbox reserves."""
    @property
    def memory(self) -> int:
        """The bytes that the sandbox reserves."""
    @property
    def index(self) -> NDArray[np.int64]:
        """Each node's position in the cluster, which stays the same throughout a run."""
    @property
    def node_group(self) -> NDArray[np.str_]:
        """The name of each node's group."""
    @property
    def load(self) -> NDArray[np.float64]:
        """The largest share that is reserved of its CPU, its memory or its `max_sandboxes`."""
    @property
    def sandboxes(self) -> NDArray[np.float64]:
        """How many sandboxes it holds."""
    @property
    def cores(self) -> NDArray[np.float64]:
        """How many cores it has."""
    @property
    def free_cpu(self) -> NDArray[np.float64]:
        """The cores that may still be reserved, overcommit included."""
    @property
    def free_memory(self) -> NDArray[np.float64]:
        """The bytes that may still be reserved, overcommit included."""
    @property
    def busy_cores(self) -> NDArray[np.float64]:
        """The cores that its commands kept busy, over about the last 10 seconds."""
    @property
    def cpu_use(self) -> NDArray[np.float64]:
        """`busy_cores` as a share of its cores."""
    @property
    def resident(self) -> NDArray[np.float64]:
        """The bytes that its sandboxes really hold."""
    @property
    def memory_use(self) -> NDArray[np.float64]:
        """`resident` as a share of its memory."""
    @property
    def cached(self) -> NDArray[np.float64]:
        """The share of the sandbox's image that it has."""
    @property
    def members(self) -> NDArray[np.float64]:
        """How many of the sandbox's group it holds."""
    @property
    def rng(self) -> np.random.Generator:
        """A generator of this replica's own, which follows from the scenario's seed."""
    def random(self) -> float:
        """Draws a number between 0 and 1 that follows from the scenario's seed."""
    def sample(self, k: int) -> NDArray[np.int64]:
        """Draws the positions of `k` distinct nodes, or of all if there are fewer."""

@final
class Command:
    def __new__(
        cls,
        words: Sequence[str],
        input: str,
        policies: Sequence[tuple[str, Callable[[str], object]]],
        build: str,
        workers: tuple[object, int] | None,
    ) -> Command: ...
    def wait(self, seconds: float) -> tuple[str, str, str | None] | None: ...
    def interrupt(self) -> None: ...
    def progress(self) -> tuple[float, str]: ...
    def take_lines(self) -> list[tuple[str, str]]: ...

_Step: TypeAlias = tuple[NDArray[np.float32], float, int, str | None]

@final
class Episodes:
    def __new__(cls, words: Sequence[str], input: str, fields: Sequence[str]) -> Episodes: ...
    @property
    def node_count(self) -> int: ...
    def take_lines(self) -> list[tuple[str, str]]: ...
    def begin(self, seed: int) -> _Step: ...
    def place(self, node: SupportsIndex) -> tuple[int, _Step]: ...
    def mask(self) -> NDArray[np.bool_]: ...
    def end(self) -> None: ...
