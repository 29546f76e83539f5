"""Ignore files that the host reads. A project writes these, so they are matched with fnmatch, which cannot hang.

The tools follow git exactly, with ripgrep, but run in a jail.
"""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase, translate
from pathlib import Path
from typing import NamedTuple

from pi_core.resources.source import Source

IGNORE_FILES = (".gitignore", ".ignore", ".fdignore")
MAX_RULES = 200
MAX_LINE = 200


class Rule(NamedTuple):
    folder: Path
    glob: str
    ignores: bool
    folders_only: bool

    def matches(self, path: Path) -> bool:
        if "/" not in self.glob:
            return fnmatchcase(path.name, self.glob)
        relative, glob = str(path)[len(str(self.folder)) :], "/" + self.glob.removeprefix("/")
        if "**" in glob:
            return fnmatchcase(relative, glob) or fnmatchcase(relative, glob.replace("/**/", "/"))
        # fnmatch's * crosses folders.
        return relative.count("/") == glob.count("/") and fnmatchcase(relative, glob)


def read_rules(folder: Path, source: Source, inherited: list[Rule]) -> list[Rule]:
    """The rules that hold in a folder, the strongest last."""
    rules = list(inherited)
    for name in IGNORE_FILES:
        if os.path.isfile(path := f"{folder}/{name}"):
            for line in map(str.rstrip, source.read(Path(path)).split("\n")):
                if 0 < len(line) <= MAX_LINE and line[0] != "#" and len(rules) < MAX_RULES:
                    glob = line.removeprefix("!").removeprefix("\\").removesuffix("/")
                    rules.append(Rule(folder, glob, line[0] != "!", line[-1] == "/"))
    return rules


def is_ignored(rules: list[Rule], path: Path, is_folder: bool) -> bool:
    applying = (rule for rule in reversed(rules) if (is_folder or not rule.folders_only) and rule.matches(path))
    return next((rule.ignores for rule in applying), False)


def quick_test(rules: list[Rule]) -> Callable[[str], object]:
    """For many paths: false for one that no rule can ignore, in one match. `is_ignored` decides about the rest."""
    globs = [rule.glob for rule in rules if rule.ignores]
    by_name = re.compile("|".join(translate(glob) for glob in globs if "/" not in glob) or "(?!)").match
    ends = (
        f"*/{glob.removeprefix('/')}".replace("/**/", between)
        for glob in globs
        if "/" in glob
        for between in ("/**/", "/")
    )
    by_path = re.compile("|".join(map(translate, dict.fromkeys(ends))) or "(?!)").match
    return lambda path: by_name(path.rpartition("/")[2]) or by_path(path)
