"""What the model is told about the built-in tools."""

from typing import Any

from pi_core.tool import ToolSpec


def field(kind: str, description: str) -> dict[str, Any]:
    return {"type": kind, "description": description}


def _object(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": properties}


_FILE = field("string", "The file, absolute or relative to the working folder")
_FOLDER = field("string", "The folder; the working folder if left out")
_GLOB = "A glob such as 'src/**/*.{c,h}'. One with no '/' is matched against names at every depth"
_REPLACEMENT = _object(
    "oldText",
    "newText",
    oldText=field("string", "Text that occurs exactly once in the file"),
    newText=field("string", "What to put in its place"),
)

READ = ToolSpec(
    "read",
    "Show a text file or an image (PNG, JPEG, GIF, WebP, BMP). One call gives at most 2000 lines or 50KB, "
    "and says which offset continues it.",
    _object(
        "path",
        path=_FILE,
        offset=field("number", "The first line to show, counting from 1"),
        limit=field("number", "How many lines to show at most"),
    ),
    prompt_snippet="Show a text file or an image",
    prompt_guidelines=("To look at a file, prefer read to a shell command.",),
)
BASH = ToolSpec(
    "bash",
    "Run a bash command in the working folder, with no standard input, and get stdout and stderr together. "
    "Past 2000 lines or 50KB you get the end, and the path of a file that holds the rest.",
    _object(
        "command",
        command=field("string", "The command line"),
        timeout=field("number", "Seconds after which the command is killed; no limit if left out"),
    ),
    prompt_snippet="Run a shell command",
)
EDIT = ToolSpec(
    "edit",
    "Replace passages in one file. Each oldText is looked up in the file as it was before the call, must occur "
    "once, and must not overlap another. If one replacement fails, none is made.",
    _object("path", "edits", path=_FILE, edits=field("array", "The replacements") | {"items": _REPLACEMENT}),
    prompt_snippet="Replace passages in a file",
    prompt_guidelines=("Put all changes to a file in one edit call, each oldText just long enough to be unique.",),
)
WRITE = ToolSpec(
    "write",
    "Give a file this content, replacing what it held. Missing folders are made.",
    _object("path", "content", path=_FILE, content=field("string", "The whole content")),
    prompt_snippet="Make or replace a whole file",
    prompt_guidelines=("To change part of a file, prefer edit to write.",),
)
GREP = ToolSpec(
    "grep",
    "Find the lines that match a pattern, as path:line: text. Skips binary files and what git ignores. "
    "Lines are cut at 500 characters, and the output at 50KB.",
    _object(
        "pattern",
        pattern=field("string", "A regular expression in ripgrep's syntax, matched within one line"),
        path=field("string", "The file or folder to search; the working folder if left out"),
        glob=field("string", f"Search only these files. {_GLOB}"),
        ignoreCase=field("boolean", "Let upper and lower case match each other"),
        literal=field("boolean", "The pattern is plain text"),
        context=field("number", "Lines to show on each side of a match"),
        limit=field("number", "How many matches to show at most; 100 if left out"),
    ),
    prompt_snippet="Search inside files",
    default_active=False,
)
FIND = ToolSpec(
    "find",
    "List the paths beneath a folder that match a glob, skipping what git ignores. The output is cut at 50KB.",
    _object(
        "pattern",
        pattern=field("string", _GLOB),
        path=_FOLDER,
        limit=field("number", "How many paths to show at most; 1000 if left out"),
    ),
    prompt_snippet="Search for files by name",
    default_active=False,
)
LS = ToolSpec(
    "ls",
    "List one folder by name, hidden entries too. Folders end in '/'. The output is cut at 50KB.",
    _object(path=_FOLDER, limit=field("number", "How many entries to show at most; 500 if left out")),
    prompt_snippet="List a folder",
    default_active=False,
)
