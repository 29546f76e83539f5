# /// script
# [tool.pi]
# permissions = []
# on_failure = "stop"
# ///
"""Keeps the model from changing secrets files, CI settings and the paths that you add with /protect.

`write` and `edit` are checked by where the path really leads. A shell command is checked by the paths that it names,
so one that works a path out, or a script that it runs, is not caught.
"""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from pi_sandbox import ExtensionAPI, ExtensionContext, ToolCallEvent, ToolCallReturn, is_tool_call

# Each matches at any depth, and covers all that is beneath it.
DEFAULTS = [".env", ".env.*", "*.pem", "*.key", ".git", ".github/workflows", ".gitlab-ci.yml", "CODEOWNERS"]
TEMPLATES = (".env.example", ".env.sample", ".env.template")
LONGEST_PATH = 4096
READERS = re.compile(
    r"\s*(cat|head|tail|nl|wc|ls|stat|du|grep|diff|cmp|cut|tr|echo|cd|pwd|true|test|\[\[?|readlink|realpath|sha\d+sum"
    r"|git (status|diff|log|show|blame|add|ls-files|check-ignore|rev-parse))(\s|$)"
    # These only read unless an option says otherwise, and an expansion could spell one.
    r"|\s*(?!.*[${])(find\s(?!.*-(delete|exec|ok|fp|fls))|rg\s(?!.*--(pre|host))|sort(\s+-[fhnruV]+)*\s*$"
    r"|(file|sed -n \d+(,\d+)?p)(\s+[\w./][\w./-]*)*\s*$)"
)
# By program, the arguments that name a path only to leave it out.
NAME = r"""(?:'[^']*'|"[^"$`]*"|[\w./*{},-]+)"""
FIND_TEST = rf"-i?(?:path|name|wholename)\s+{NAME}"
EXCLUSIONS = {
    "find": rf"(?:-not|\\?!)\s+{FIND_TEST}(?!\s+-or?\s)|{FIND_TEST}\s+-prune\s+-o",
    "grep": rf"--exclude(?:-dir)?[= ]{NAME}|-v\s+{NAME}",
    "rg": rf"(?:-g |--glob[= ])(?=['\"]!){NAME}",
    "tree": rf"-I\s+{NAME}",
    "zip": rf"-x\s+{NAME}",
    "fd": rf"(?:-E |--exclude[= ]){NAME}",
    **dict.fromkeys(("tar", "rsync", "du", "diff"), rf"--exclude[= ]{NAME}"),
}
SEPARATOR = re.compile(r"([;|&\n])")
HARMLESS_REDIRECTION = re.compile(r"\d?>(&\d|\s*/dev/null)(?=[\s;|&]|$)")


def names_match(name: str, pattern: str, shell: bool) -> bool:
    """A shell word can be a pattern itself, which matches a leading dot only with one."""
    return fnmatchcase(name, pattern) or (shell and name[0] == pattern[0] != "*" and fnmatchcase(pattern, name))


def covers(pattern: str, path: str, shell: bool) -> bool:
    wanted, names = ([name for name in text.casefold().split("/") if name not in ("", ".")] for text in (pattern, path))
    if pattern == ".env.*" and names and names[-1] in TEMPLATES:
        names.pop()
    # A command can also remove, or enter, the folder that holds a protected path.
    starts = range(len(names) if shell else len(names) - len(wanted) + 1)
    return any(all(names_match(*pair, shell) for pair in zip(names[at:], wanted, strict=False)) for at in starts)


def protector(path: str, project: Path, patterns: list[str], shell: bool = False) -> str | None:
    """The pattern that covers the path as written, or where its links lead."""
    written = os.path.normpath(project / path)
    for form in {written, os.path.realpath(project / path)}:
        # The folders above the project do not count.
        relative = os.path.relpath(form, project)
        for pattern in patterns:
            if covers(pattern, relative, shell):
                return pattern
    return None


def only_reads(command: str) -> bool:
    command = HARMLESS_REDIRECTION.sub("", command)
    command = re.sub(r"(?<=\s)\\[()](?=\s|$)", "", command)  # find's brackets start no subshell.
    command = re.sub(r"""["'\\]""", "", command.replace("\\\n", ""))
    parts = SEPARATOR.split(command)[::2]
    return not re.search(r"[>`(]|--ou", command) and all(READERS.match(part) for part in parts if part.strip())


def without_exclusions(command: str) -> str:
    parts = SEPARATOR.split(command.replace("\\\n", ""))
    for index, part in enumerate(parts):
        exclusion = EXCLUSIONS.get(part.strip().partition(" ")[0])
        # These turn an exclusion round.
        if exclusion and not re.search(r"--delete-excluded|(-not|!)\s+(-not|\\?[!(]|'\(')", part):
            parts[index] = re.sub(rf"(?<=\s)(?:{exclusion})(?=\s|$)", "", part)
    return "".join(parts)


def words_in(command: str) -> set[str]:
    """Split with and without regard to quotes, since they may hold a name with spaces or another command."""
    command = command.replace("\\\n", "")
    whole = re.findall(r"""(?:\\.|'[^']*'|"[^"]*"|[^\s;|&<>()])+""", command)
    unquoted = [re.sub(r"""\$?["']|\\""", "", word) for word in whole]
    pieces = re.findall(r"[^\s;|&<>(){}`=,:]+", " ".join(unquoted))
    return {word for word in (*unquoted, *pieces) if 0 < len(word) <= LONGEST_PATH}


def added_patterns(ctx: ExtensionContext) -> list[str]:
    file = ctx.data_dir / "patterns"
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def save(ctx: ExtensionContext, patterns: list[str]) -> None:
    draft = ctx.data_dir / f"patterns.{os.getpid()}"
    draft.write_text("\n".join(dict.fromkeys(patterns)), encoding="utf-8")
    draft.replace(ctx.data_dir / "patterns")


def setup(pi: ExtensionAPI) -> None:
    @pi.on("tool_call")
    def guard(event: ToolCallEvent, ctx: ExtensionContext) -> ToolCallReturn:
        if event.tool_name in ("write", "edit"):
            paths = {event.input["path"]}
        elif is_tool_call(event, "bash") and not only_reads(event.input["command"]):
            paths = words_in(without_exclusions(event.input["command"]))
        else:
            return None
        patterns = DEFAULTS + added_patterns(ctx)
        for path in sorted(paths):
            if pattern := protector(path, ctx.cwd, patterns, shell=event.tool_name == "bash"):
                return {"block": True, "reason": f"The user protects {pattern} from changes, and this names {path}."}
        return None

    @pi.command("protect")
    def protect(args: str, ctx: ExtensionContext) -> None:
        """Protect a path or pattern in all projects, or list what is protected"""
        if pattern := args.strip():
            if pattern.startswith(("/", "~")) or ".." in pattern or "**" in pattern or not pattern.strip("./"):
                return ctx.ui.notify("Give a name or path within a project, such as migrations or *.lock.", "error")
            save(ctx, [*added_patterns(ctx), pattern])
        ctx.ui.notify(f"Protected: {', '.join(DEFAULTS + added_patterns(ctx))}")

    @pi.command("unprotect")
    def unprotect(args: str, ctx: ExtensionContext) -> None:
        """Take back a /protect"""
        added = added_patterns(ctx)
        if args.strip() not in added:
            return ctx.ui.notify(f"Name one that you added: {', '.join(added) or 'there are none'}.", "error")
        save(ctx, [pattern for pattern in added if pattern != args.strip()])
        protect("", ctx)
