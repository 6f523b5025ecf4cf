"""Turns Python's values into the words of a command of `sim`."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict

from sandtable.policy import Policy, for_a_replica, name_of

FilePath: TypeAlias = str | os.PathLike[str]
Scenario: TypeAlias = FilePath | Mapping[str, Any]

POLICY = "scheduler.policy"


class Changes(TypedDict, total=False):
    """The keywords that change a scenario, in the order in which they apply."""

    with_: FilePath | Iterable[FilePath]
    """Presets or scenario files to lay over it."""
    set: Mapping[str, Any]
    """Values by their dotted keys. Text is read as `--set` reads it."""
    seed: int
    policy: Policy | str
    """A policy in Python, or the name of a built-in one."""


@dataclass
class Call:
    """A command in the making."""

    command: list[str]
    flags: list[str] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    input: str = ""
    policies: dict[str, Policy] = field(default_factory=dict)

    def words(self) -> list[str]:
        return [*self.command, *self.flags, "--", *self.operands]

    def makers(self) -> list[tuple[str, Callable[[str], object]]]:
        return [(name, functools.partial(for_a_replica, it)) for name, it in self.policies.items()]

    def add(self, **flags: Any) -> None:
        """Adds each flag that is not None or False. A list repeats its flag."""
        for name, value in flags.items():
            flag = "--" + name.rstrip("_").replace("_", "-")
            if value is True:
                self.flags.append(flag)
            elif value is not None and value is not False:
                self.flags += [f"{flag}={text(it)}" for it in listed(value)]

    def assign(self, flag: str, values: Mapping[str, Any] | None) -> None:
        self.add(**{flag: [f"{key}={self.value(key, it)}" for key, it in (values or {}).items()]})

    def read(self, scenario: Scenario) -> str:
        """Returns the path under which the command finds a scenario."""
        if not isinstance(scenario, Mapping):
            return os.fspath(scenario)
        import tomlkit

        document = dict(scenario)
        if callable(policy := document.get("scheduler", {}).get("policy")):
            document["scheduler"] = {**document["scheduler"], "policy": self.value(POLICY, policy)}
        self.input = tomlkit.dumps(plain(document))
        return "-"

    def refuse_others(self, keywords: Iterable[str], known: Iterable[str]) -> None:
        for name in {*keywords} - {*known}:
            raise TypeError(f"{self.command[-1]}() got an unexpected keyword argument {name!r}")

    def change(self, changes: Mapping[str, Any], known: Iterable[str] = ()) -> None:
        """Adds the flags of `Changes`, and refuses any other keyword that is not `known`."""
        self.refuse_others(changes, [*Changes.__annotations__, *known])
        self.add(with_=changes.get("with_"), seed=changes.get("seed"))
        self.assign("set", changes.get("set"))
        if changes.get("policy") is not None:
            self.assign("set", {POLICY: changes["policy"]})

    def value(self, key: str, value: Any) -> str:
        """Writes a key's value. A policy gets a name that no other in this call has."""
        if key != POLICY or not callable(value):
            return text(value)
        name, number = name_of(value), 1
        while self.policies.setdefault(name, value) is not value:
            number += 1
            name = f"{name_of(value)}-{number}"
        return name


def listed(value: Any) -> list[Any]:
    is_one = isinstance(value, (str, Mapping)) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def plain(value: Any) -> Any:
    """Returns the value in the types that TOML has."""
    if isinstance(value, Mapping):
        return {str(key): plain(it) for key, it in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(it) for it in value]
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def text(value: Any) -> str:
    """Writes text as it is, and any other value as TOML."""
    value = plain(value)
    return str(value) if type(value) in (str, int) else toml(value)


def toml(value: Any) -> str:
    """Writes a value as TOML on one line."""
    import tomlkit

    # Within an array, a table is written inline.
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]
