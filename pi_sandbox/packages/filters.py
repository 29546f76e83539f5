"""Pi's globs and filters, as written in package.json and in the settings."""

import os
from fnmatch import fnmatchcase

# In a list of paths, one that begins with these filters the others.
FILTER_MARKS = ("!", "+", "-")


def is_selected(path: str, patterns: list[str]) -> bool:
    """Pi's filters: a glob includes, `!glob` excludes, and `+path` and `-path` overrule both."""

    def matches(mark: str) -> bool:
        globs = [os.path.normpath(p.removeprefix(mark)) for p in patterns if (p[:1] if p[:1] in "!+-" else "") == mark]
        return any(matching([path, os.path.basename(path), os.path.dirname(path)], glob) for glob in globs)

    included = matches("") or all(pattern[:1] in "!+-" for pattern in patterns)
    return not matches("-") and (matches("+") or (included and not matches("!")))


def matching(files: list[str], glob: str) -> list[str]:
    # fnmatch cannot be made to backtrack without end. Its * crosses folders, so the depth is checked apart.
    depth = None if "**" in glob else glob.count("/")
    return sorted(
        name
        for name in files
        if depth in (None, name.count("/"))
        and not name.endswith(".d.ts")
        and fnmatchcase(name, glob.replace("**/", "*"))
    )
