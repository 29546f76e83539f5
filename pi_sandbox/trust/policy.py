"""The administrator's policy. A second file can only tighten it, since each file must allow what is done."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct, field, structs

from pi_core.errors import UserError
from pi_core.files import read_text
from pi_sandbox.limits import Limits
from pi_sandbox.packages.catalog import with_link_targets
from pi_sandbox.packages.documents import Document
from pi_sandbox.trust.permissions import TABLE, Permissions, endpoint_address, host_matches, split_pattern
from pi_sandbox.wire.tools import CommandLimits

SYSTEM_POLICY = Path("/etc/pi-sandbox/policy.toml")
ToolAccess = Literal["read-only", "workspace", "full"]
_LEVELS: tuple[ToolAccess, ...] = get_args(ToolAccess)


class Ceilings(Struct, forbid_unknown_fields=True):
    """The most that an extension of each origin may hold: permissions, or whole rows such as "read"."""

    project: list[str] | None = None
    installed: list[str] | None = None
    own: list[str] | None = None


class Rules(Struct, forbid_unknown_fields=True):
    """One file. A list that is left out allows everything, and an empty one nothing."""

    allowed_hashes: list[str] | None = None
    allowed_hosts: list[str] | None = None
    guards: list[str] = []
    tool_access: ToolAccess = "full"
    tool_exceptions: bool | None = None
    tool_allowances: list[str] | None = None
    unconfined: bool | None = None
    dependencies: bool = True
    permissions: Ceilings = field(default_factory=Ceilings)
    limits: Limits = Limits()
    commands: CommandLimits = CommandLimits()

    def allows(self, setting: bool | None) -> bool:
        """`tool_exceptions` or `unconfined`. Left out, each is off when the file limits tool access."""
        return self.tool_access == "full" if setting is None else setting


class Policy:
    def __init__(self, files: dict[Path, Rules] | None = None) -> None:
        """`files` begins with the administrator's."""
        self.files = files or {}
        every = [Limits(), *(rules.limits for rules in self.files.values())]
        self.limits = Limits(**{name: min(getattr(one, name) for one in every) for name in Limits.__struct_fields__})
        self.tool_exceptions = all(rules.allows(rules.tool_exceptions) for rules in self.files.values())
        commands = [structs.astuple(rules.commands) for rules in self.files.values()]
        self.command_limits = CommandLimits(
            *(min(filter(None, one), default=None) for one in zip(*commands, strict=True))
        )
        self.allows_dependencies = all(rules.dependencies for rules in self.files.values())
        self.lists_hashes = any(rules.allowed_hashes is not None for rules in self.files.values())

    def paths(self) -> list[str]:
        """The policy's files and guards, with the targets of their links."""
        return with_link_targets([path for file, rules in self.files.items() for path in (str(file), *rules.guards)])

    def tool_access(self, asked: str | None) -> ToolAccess:
        if asked is not None and asked not in _LEVELS:
            raise UserError(f"{asked!r} is not a level of tool access. Choose one of: {', '.join(_LEVELS)}.")
        level = _LEVELS.index(asked or "workspace")
        for path, rules in self.files.items():
            ceiling = _LEVELS.index(rules.tool_access)
            if asked and level > ceiling:
                raise UserError(f"The policy {path} allows tool access up to {rules.tool_access}. Choose that or less.")
            level = min(level, ceiling)
        return _LEVELS[level]

    def check_unconfined(self) -> None:
        for path, rules in self.files.items():
            if not rules.allows(rules.unconfined):
                raise UserError(f"The policy {path} does not allow --unconfined. Run without it.")

    def check_hash(self, digest: str) -> None:
        for path, rules in self.files.items():
            if rules.allowed_hashes is not None and digest not in rules.allowed_hashes:
                raise UserError(f"the policy {path} does not list its hash. Ask your administrator to add {digest}.")

    def forbids(self, grant: str, origin: str, project: Path) -> Path | None:
        """The file that does not allow this grant to an extension of that origin."""
        return next((path for path, rules in self.files.items() if not _allows(rules, grant, origin, project)), None)

    def applying_to(self, origin: str, source: str) -> "Policy":
        """The part of the policy that an extension must obey. For a guard, that is the files above its own."""
        if origin != "policy":
            return self
        return Policy(dict(takewhile(lambda file: source not in file[1].guards, self.files.items())))


def load_policy() -> Policy:
    files = {}
    if _may_exist(SYSTEM_POLICY):
        files[SYSTEM_POLICY] = _read(SYSTEM_POLICY)
    if second := os.environ.get("PI_SANDBOX_POLICY"):
        files.setdefault(Path(second).absolute(), _read(Path(second).absolute()))
    return Policy(files)


def _may_exist(path: Path) -> bool:
    """Anything but plain absence may hide a policy, such as a closed folder or a broken link."""
    try:
        path.lstat()
    except FileNotFoundError:
        return path.parent.is_symlink() and not path.parent.exists()
    except OSError:
        pass
    return True


def _read(path: Path) -> Rules:
    try:
        document = Document(path, read_text(path))
        if not document.text.strip():
            raise document.error("it is empty, as after a failed copy. Restore it, or write a comment in it.")
        rules = document.toml(Rules)
        for name, most in structs.asdict(Limits()).items():
            if not 0 < getattr(rules.limits, name) <= most:
                raise document.error(f"{name} must be above 0 and at most its default, {most}.", "limits", name)
        if rules.allowed_hashes:
            rules.allowed_hashes = document.each(rules.allowed_hashes, _check_hash, "allowed_hashes")
        document.each(rules.allowed_hosts or (), lambda host: Permissions([f"net:{host}"]))
        for origin, ceiling in structs.asdict(rules.permissions).items():
            document.each(ceiling or (), lambda text: text in TABLE or Permissions([text]), "permissions", origin)
    except UserError as error:
        raise UserError(f"Nothing starts until the policy is valid. {error}") from None
    rules.guards = [os.path.normpath(path.parent / guard) for guard in rules.guards]
    return rules


def _check_hash(text: str) -> str:
    if len(text) != 64 or text.lower().strip("0123456789abcdef"):
        raise UserError(f"{text!r} is not a hash. `pi-sandbox extensions list --json` gives the 64 hex digits.")
    return text.lower()


def _allows(rules: Rules, grant: str, origin: str, project: Path) -> bool:
    kind, _, value = grant.partition(":")
    ceiling = getattr(rules.permissions, origin if origin in ("project", "installed") else "own")
    if kind == "shell":
        # It runs outside any jail, so no ceiling can hold it.
        return ceiling is None and (origin != "project" or rules.allows(rules.unconfined))
    if kind not in TABLE:
        return kind != "package" or rules.dependencies
    if kind in ("net", "secret", "endpoint"):
        address = endpoint_address(value) if kind == "endpoint" else value.rpartition("@")[2]
        if not allows_host(rules, address):
            return False
    if ceiling is None or kind in ceiling:
        return True
    exact = (_resolved(text, project) for text in ceiling if text not in TABLE)
    return _resolved(grant, project) in Permissions(exact)


def allows_host(rules: Rules, address: str) -> bool:
    return rules.allowed_hosts is None or any(_host_matches(address, pattern) for pattern in rules.allowed_hosts)


def _host_matches(address: str, pattern: str) -> bool:
    """A pattern with no port allows every port. A grant with none covers two, so only such a pattern allows it."""
    host, port = split_pattern(address)
    allowed_host, allowed_port = split_pattern(pattern)
    return host_matches(allowed_host, host) and allowed_port in (None, port)


def _resolved(permission: str, project: Path) -> str:
    kind, _, value = permission.partition(":")
    return (
        f"{kind}:{os.path.realpath(project / os.path.expanduser(value))}" if kind in ("read", "write") else permission
    )
