"""The one table of what the agent's tools can be allowed beyond their jail, and the files that keep it."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from pi_core.errors import UserError
from pi_core.files import read_json
from pi_core.text import one_line
from pi_sandbox.access.protected import Protected
from pi_sandbox.kernel.paths import absolute, overlap, within
from pi_sandbox.places import Places
from pi_sandbox.trust import permissions
from pi_sandbox.trust.policy import Policy, allows_host

# How each kind's value is written, and what it allows in plain words.
KINDS = {
    "read": ("PATH", "read {}"),
    "write": ("PATH", "read and change {}"),
    "net": ("HOST[:PORT]", "connect to {}"),
    "socket": ("PATH", "use the socket {}"),
    "env": ("NAME", "see the variable {}"),
    "command": ("COMMAND", "run {} outside the sandbox"),
}
PATH_KINDS = ("read", "write", "socket")
Scope = Literal["project", "global"]


class Allowance(NamedTuple):
    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.value}"

    def covers(self, other: "Allowance") -> bool:
        if self.kind in ("read", "write") and other.kind in ("read", self.kind):
            return within(other.value, self.value)
        return self == other or (self.kind == other.kind == "net" and permissions.covers(self.value, other.value))


def parse(text: str, places: Places) -> Allowance:
    """`KIND:VALUE` in its one spelling. A path is from the project, with its links resolved. Raises UserError."""
    kind, _, value = text.partition(":")
    try:
        if kind not in KINDS:
            raise ValueError(f"write one of {', '.join(f'{name}:{row[0]}' for name, row in KINDS.items())}")
        if not value.strip() or "\0" in value:
            raise ValueError(f"write it as {kind}:{KINDS[kind][0]}")
        if kind in PATH_KINDS:
            value = f"{places.home}{value[1:]}" if value.partition("/")[0] == "~" else value
            value = os.path.realpath(absolute(value, places.project))
        elif kind == "net":
            value = permissions.join_address(*permissions.split_pattern(value))
        elif kind == "env" and not (value.isascii() and value.isidentifier()):
            raise ValueError("a variable's name has only letters, digits and underscores")
    except ValueError as error:
        raise UserError(f"{one_line(ascii(text), 80)} is not an allowance: {error}.") from None
    return Allowance(kind, value)


def why_never(allowance: Allowance, places: Places) -> str | None:
    """Why nobody can allow this."""
    kind, path = allowance
    if kind not in PATH_KINDS:
        return None
    try:
        if os.path.realpath(path) != path:
            return "it is not an absolute path free of links"  # A tool may have put one there since it was saved.
    except ValueError:
        return "it cannot be a path in this locale"
    if kind == "write":
        return Protected(places, os.environ).why_not_a_root(path)
    if kind == "read" and within(places.home, path):
        return "it covers your home folder"
    if any(overlap(path, own) for own in (places.agent_dir, places.home / ".pi", "/dev")) and kind == "read":
        return "it overlaps the agent's own folder or the devices"
    return None


def forbidding(policy: Policy, allowance: Allowance, places: Places) -> Path | None:
    """The file of the policy that does not allow this."""
    for path, rules in policy.files.items():
        caps = rules.tool_allowances
        try:
            is_capped = caps is not None and allowance.kind not in caps
            if is_capped and not any(parse(cap, places).covers(allowance) for cap in caps or () if cap not in KINDS):
                return path
            if not rules.allows(rules.tool_exceptions) or (
                allowance.kind == "net" and not allows_host(rules, allowance.value)
            ):
                return path
        except UserError as error:
            raise UserError(f"{path}, in tool_allowances: {error}") from None
        except ValueError:
            return path  # Not a host.
    return None


def check(allowance: Allowance, places: Places) -> None:
    """For one that the user names. Raises UserError."""
    if reason := why_never(allowance, places):
        raise UserError(f"Tools cannot be allowed {allowance}, because {reason}. Name another path.")
    if allowance.kind in ("read", "write") and not os.path.exists(allowance.value):
        raise UserError(f"{allowance.value} does not exist. Make it first, or name the folder that will hold it.")


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    read: list[str] = []
    write: list[str] = []
    command: list[str] = []
    net: list[str] = []
    socket: list[str] = []
    env: list[str] = []


def file_of(scope: Scope, places: Places) -> Path:
    return (places.project_state if scope == "project" else places.state) / "allow.json"


def load(scope: Scope, places: Places) -> list[Allowance]:
    """Raises UserError."""
    saved = read_json(path, _Saved) if os.path.lexists(path := file_of(scope, places)) else _Saved()
    return [Allowance(kind, value) for kind in KINDS for value in getattr(saved, kind)]


def save(scope: Scope, places: Places, allowance: Allowance, *, remove: bool = False) -> None:
    """Raises UserError."""
    from pi_core.tools import disk

    path = file_of(scope, places)
    try:
        with places.locked(path.with_suffix(".lock")):
            lists: dict[str, list[str]] = {}
            for kind, value in [*(old for old in load(scope, places) if old != allowance), *[allowance] * (not remove)]:
                lists.setdefault(kind, []).append(value)
            disk.save(str(path), msgspec.json.format(msgspec.json.encode({"version": 1} | lists)) + b"\n")
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot save {path}: {error}. Nothing was changed.") from None
