"""A grant is one thing that the user consents to: a permission, or one of the few other things below."""

import re
from collections.abc import Iterable

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.trust import permissions
from pi_sandbox.trust.permissions import Permissions

STOP = "on_failure:stop"
# On a command line, short for the `package:` grant of each dependency in the manifest.
PACKAGES = "packages"
OTHER_GRANTS = {
    "timeout": ("timeout:SECONDS", "hold up the agent for {} seconds on each event"),
    "on_failure": (STOP, "stop start-up, or a step of the agent, when it fails"),
    "package": ("package:REQUIREMENT", "have the Python package {} downloaded, to run inside its jail"),
    "shell": ("shell:COMMAND", "be given the output of {}, which runs outside any jail"),
}
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_REQUIREMENT = rf"({_NAME}) *(?:\[[\w.,\- ]*\] *)?(?:[(<>=!~][\w.,<>=!~*+() ]*)?(?:;[\w.<>=!~()'\" -]+)?"
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz", ".lzma", ".zst")


def normalize(grant: str) -> str:
    """The grant in its one spelling. Raises UserError."""
    kind, _, value = grant.partition(":")
    if grant == STOP:
        return grant
    if kind == "package":
        return f"package:{check_requirement(value)}"
    if kind == "shell":
        if not (value.strip() and value.isprintable() and len(value) <= 2000):
            raise UserError(f"{one_line(grant, 80)!r} is not a command: write one line of at most 2000 characters.")
        return f"shell:{value.strip()}"
    if kind == "timeout":
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", value) or not float(value):
            raise UserError(f"{one_line(grant)!r} is not a deadline: write timeout:SECONDS, such as timeout:60.")
        return timeout_grant(float(value))
    return next(iter(Permissions([grant])))


def timeout_grant(seconds: float) -> str:
    return f"timeout:{seconds:.9f}".rstrip("0").rstrip(".")


def check_requirement(text: str) -> str:
    """A name with extras, versions and markers. An installer reads anything else as a URL, path or option."""
    text = text.strip()
    match = re.fullmatch(_REQUIREMENT, text, re.ASCII) if len(text) <= 200 else None
    head = text.partition(";")[0].partition("[")[0].strip()
    if not match or match[1].lower().endswith(_ARCHIVES) or head.lower().endswith(_ARCHIVES):
        raise UserError(
            f"{one_line(text, 80)!r} is not allowed as a dependency: write a package's name and perhaps versions,"
            " such as 'regex>=2024', not a URL, path or option."
        )
    return text


def split(arguments: Iterable[str]) -> list[str]:
    return [word.strip() for argument in arguments for word in argument.split(",") if word.strip()]


def expand(words: Iterable[str], asked: Iterable[str]) -> list[str]:
    """The grants that the words on a command line stand for."""
    grants = []
    for word in words:
        grants += of_kind("package", asked) if word == PACKAGES else [normalize(word)]
    return grants


def of_kind(kind: str, grants: Iterable[str]) -> list[str]:
    return [grant for grant in grants if grant.startswith(f"{kind}:")]


def is_permission(grant: str) -> bool:
    return grant.partition(":")[0] not in OTHER_GRANTS


def describe(grant: str) -> str:
    kind, _, value = grant.partition(":")
    return OTHER_GRANTS[kind][1].format(value) if kind in OTHER_GRANTS else permissions.describe(grant)
