"""The git branch, from git's files. Running git here would run what the repository's settings name."""

import os
import re
from pathlib import Path

from pi_core.errors import UserError
from pi_core.files import read_text
from pi_core.text import one_line

_MAX_BYTES = 4096


def git_branch(folder: Path) -> str | None:
    """Its name, or "detached". None outside a repository, and where the files do not say."""
    git = next((path for top in (folder, *folder.parents) if os.path.exists(path := top / ".git")), None)
    if git is None:
        return None
    try:
        if not os.path.isdir(git):  # A worktree or submodule names its folder.
            git = git.parent / read_text(git, limit=_MAX_BYTES).removeprefix("gitdir:").strip()
        head = read_text(git / "HEAD", limit=_MAX_BYTES).strip()
    except (UserError, ValueError):
        return None
    # With reftable, HEAD holds the placeholder ".invalid".
    if named := re.fullmatch(r"ref: refs/heads/([^.\s]\S*)", head):
        return one_line(named[1], 40)
    return "detached" if re.fullmatch(r"[0-9a-f]{40,64}", head) else None
