"""What git's settings say, as git itself reads them, and which of them are harmless."""

import os
import re
import shlex
import stat
from functools import lru_cache

from pi_sandbox.kernel.paths import links_in, resolve_folder

# A key, with its section and name in small letters, and a value.
Setting = tuple[str, str]
# Paths, absolute or from the top of a work tree. With True, only if a file is there: the word may be no path at all.
Named = dict[str, bool]

SETTINGS_FILES = ("config", "config.worktree")
MAX_BYTES = 1 << 20
_MAX_INCLUDES = 32
_SECONDS = 20

_ANY, _ADDRESS = ".*", r"(?:(?:https?|ssh|git|file)://(?!-).*|(?!-|.*://|[^/]*::).*)"
# The settings that can name no program, and the values that they may have.
_HARMLESS = {
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode)": _ANY,
    r"core\.(autocrlf|eol|safecrlf|whitespace|quotepath|longpaths|abbrev|commentchar|compression|commitgraph)": _ANY,
    r"core\.(sparsecheckout|sparsecheckoutcone|untrackedcache|splitindex|preloadindex)|index\.(sparse|version)": _ANY,
    r"core\.fsmonitor": "false",
    r"extensions\.((compat)?objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone)": r"\w*",
    r"(user|author|committer)\.(name|email)|user\.useconfigonly|(commit|tag)\.gpgsign|init\.defaultbranch": _ANY,
    r"remote\..+\.(fetch|push|tagopt|mirror|prune|prunetags|promisor|partialclonefilter|skipdefaultupdate)": _ANY,
    r"remote\..+\.(skipfetchall|followremotehead|gh-resolved)": _ANY,
    r"remote\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)|remote\.pushdefault|submodule\..+\.url": _ADDRESS,
    r"branch\..+\.(merge|rebase|description|vscode-merge-base)|branch\.(autosetupmerge|autosetuprebase|sort)": _ANY,
    r"submodule\.(.+\.)?active|submodule\.recurse|submodule\..+\.(branch|ignore|shallow|fetchrecursesubmodules)": _ANY,
    r"submodule\..+\.update": "checkout|rebase|merge|none",
    r"pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.(prune|prunetags)": _ANY,
    r"merge\.(ff|conflictstyle)|rebase\.(autosquash|autostash|updaterefs)|diff\.(renames|algorithm)": _ANY,
    r"(advice|color|rerere)\..+|(gc|maintenance)\.(auto|autodetach)": _ANY,
    r"lfs\.(repositoryformatversion|fetchinclude|fetchexclude|(.+\.)?(access|locksverify))": _ANY,
    r"filter\.lfs\.(clean|smudge|process)": r"git-lfs ((clean|smudge)( --skip)? -- %f|filter-process( --skip)?)",
    r"filter\.lfs\.required": _ANY,
}
# The last part of the keys that name a program, a file of more settings, or a folder of hooks.
_NAMING = (
    "path|templatedir|command|cmd|program|helper|driver|textconv|external|clean|smudge|process|editor|pager|alias"
    "|fsmonitor|askpass|gitproxy|difffilter|uploadpack|receivepack|update|hook"
)
# What git-lfs installs by itself. The message in it cannot expand to anything.
_LFS_HOOK = (
    rb"#!/bin/sh\n"
    rb"(command -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2( \"([\w .,'()/%-]|\\n)*\")+; exit 2; \}\n)?"
    rb'git lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n?'
)
LFS_HOOKS = ("pre-push", "post-checkout", "post-commit", "post-merge")


def is_harmless(key: str, value: str) -> bool:
    return any(re.fullmatch(keys, key) and re.fullmatch(values, value, re.DOTALL) for keys, values in _HARMLESS.items())


def is_lfs_hook(content: bytes) -> bool:
    return bool(re.fullmatch(_LFS_HOOK, content))


def read(path: str) -> bytes:
    """Empty unless a regular file can be read there. One byte past MAX_BYTES says that it is longer."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(MAX_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def run(git: str, *arguments: str, given: bytes = b"") -> bytes | None:
    """Git's output, or None if it fails. It finds no repository and none of the user's settings by itself."""
    import subprocess

    environ = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        done = subprocess.run(
            [git, *arguments], input=given, capture_output=True, cwd="/", env=environ, timeout=_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout


@lru_cache(64)
def settings(git: str, content: bytes) -> tuple[Setting, ...] | None:
    """None if git cannot read them. Includes are not followed."""
    listed = run(git, "config", "--file=-", "--list", "--null", "--no-includes", given=content) if content else b""
    if listed is None or len(content) > MAX_BYTES:
        return None
    lines = (os.fsdecode(line).partition("\n") for line in listed.split(b"\0")[:-1])
    return tuple((key, value if has_value else "true") for key, has_value, value in lines)


def named_by(git: str, files: list[str], home: str) -> Named:
    """The files that these include, and the hook folders and programs that any of them names."""
    files, named = list(files), Named()
    for file in files:
        content = read(file)
        # Most name nothing, and starting git takes longer than looking.
        for key, value in (re.search(_NAMING.encode(), content, re.IGNORECASE) and settings(git, content)) or ():
            if not re.fullmatch(r"include(if\..*)?\.path", key):
                named |= named_in(key, value, home)
            elif (included := os.path.join(os.path.dirname(file), _expanded(value, home))) not in named:
                named[included] = False
                files += [included] * (len(files) < _MAX_INCLUDES)
    return named


def named_in(key: str, value: str, home: str) -> Named:
    if key in ("core.hookspath", "init.templatedir"):
        return {_expanded(value, home): False} if value else {}
    if not re.fullmatch(rf"(alias|pager)\..*|.*({_NAMING})", key) or is_harmless(key, value):
        return {}
    try:
        words = shlex.split(value.removeprefix("!"))
    except ValueError:
        words = value.removeprefix("!").split()
    paths = [_expanded(word.rstrip(";"), home) for word in words]
    return {path: bool(position) or "/" not in path for position, path in reversed(list(enumerate(paths))) if path}


def _expanded(path: str, home: str) -> str:
    return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, path)


def is_tracked(git: str, git_dir: str, path: str) -> bool:
    """Whether a checkout can bring `path`, which is from the top of the work tree: whether any branch holds it."""
    repository = f"--git-dir={git_dir}"
    tips = run(git, repository, "for-each-ref", "--count=1000", "--format=%(objectname)", "refs/heads", "refs/remotes")
    asked = b"".join(b"%s:%s\n" % (tip, os.fsencode(path)) for tip in {b"HEAD", *(tips or b"").split()})
    found = run(git, repository, "cat-file", "--batch-check=%(objecttype)", given=asked) or b""
    return "\n" not in path and not {b"tree", b"blob"}.isdisjoint(found.split(b"\n"))


def git_dirs(top: str) -> list[str]:
    """The git directory that `top`'s .git entry names, then its common directory if it has one. Unchecked."""
    git_dir = os.path.realpath(f"{top}/.git")
    if not os.path.isdir(git_dir):
        if not (pointer := read(git_dir)).startswith(b"gitdir: "):
            return []
        git_dir = resolve(top, pointer.removeprefix(b"gitdir: "))
    common = read(f"{git_dir}/commondir")
    return [git_dir, resolve(git_dir, common)] if common else [git_dir]


def resolve(base: str, line: bytes) -> str:
    return os.path.realpath(os.path.join(base, os.fsdecode(line.rstrip(b"\r\n").partition(b"\0")[0])))


def named_paths(git: str, home: str, top: str, folders: list[str], for_all: Named) -> list[str]:
    """What git obeys in one work tree, beyond its git directories `folders`. `for_all` is from the user's settings."""
    files = [f"{folder}/{name}" for folder in folders for name in SETTINGS_FILES]
    named = named_by(git, files, home) | for_all
    paths = [os.path.normpath(f"{top}/{path}" if path[0] != "/" else path) for path in named]
    paths = [path for path, if_file in zip(paths, named.values(), strict=True) if not if_file or os.path.isfile(path)]
    # A hook is often a link to a script elsewhere, and a whole hooks folder or a file of settings can be one.
    hooks = [f"{folder}/hooks" for folder in folders]
    links = [*filter(os.path.islink, (*hooks, *files)), *links_in((*hooks, *paths))]
    return list(dict.fromkeys([*map(resolve_folder, paths), *map(os.path.realpath, (*paths, *links))]))
