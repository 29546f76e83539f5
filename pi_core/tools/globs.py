"""Tests paths against a glob. ripgrep's own `--glob` would bring back what git ignores."""

import re
from collections.abc import Callable

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from pi_core.tool import ToolError

MAX_ALTERNATIVES = 256


def glob_matcher(glob: str, *, ignore_case: bool = False) -> Callable[[str], object]:
    """Tests a relative path against a glob, which may hold {a,b} alternatives."""
    globs = _alternatives(re.sub(r"^(\./)+", "", glob).rstrip("/") or "*")
    try:
        return re.compile("|".join(map(_regex, globs)), re.DOTALL | (re.IGNORECASE if ignore_case else 0)).fullmatch
    except (ValueError, re.error):
        raise ToolError(f"Invalid glob: {glob}. Put a backslash before a [ or \\ that is part of a name.") from None


def _alternatives(glob: str) -> list[str]:
    pending, globs = [glob], []
    while pending:
        glob = pending.pop()
        if braces := re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}", glob):
            pending += [glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(",")]
        else:
            globs.append(glob)
        if len(pending) + len(globs) > MAX_ALTERNATIVES:
            raise ToolError(f"The glob has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.")
    return globs


def _regex(glob: str) -> str:
    # pathspec lets a last "*" or "**" match a prefix of the path. With "?*" it has to match the path itself.
    glob = re.sub(r"(^|/)\*\*$", r"\1**/*", glob)
    glob = re.sub(r"(^|/)\*$", r"\1?*", glob)
    regex, _ = GitIgnoreSpecPattern.pattern_to_regex(f"\\{glob}" if glob.startswith(("#", "!")) else glob)
    return re.sub(r"\(\?P<\w+>", "(?:", regex) if isinstance(regex, str) else "(?!)"
