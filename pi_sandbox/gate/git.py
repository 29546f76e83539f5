"""What git's settings say, as git itself reads them, and which of them are harmless."""

import errno
import os
import re
import shlex
import stat
from functools import lru_cache

from pi_sandbox.gate.looking import MAX_BYTES, follow, read
from pi_sandbox.kernel.paths import links_in

# Keys, with their section and name in small letters, and values.
Settings = tuple[tuple[str, str], ...]
# Paths, absolute or from the top of a work tree. With True, only if a file is there: the word may be no path at all.
Named = dict[str, bool]

SETTINGS_FILES = ("config", "config.worktree")
_MAX_INCLUDES, _MAX_LISTED_BYTES = 200, 8 << 20
_SECONDS = 10

_ANY = ".*"
# An address on a network, or a path. Any other kind names a helper program, and a leading dash is an option.
_ADDRESS = r"(https?|ssh|git)://(?!-).*|file:///[^%]*|(?![-~]|.*://|[^/]*::).*"
_URL_KEYS = r"remote\..+\.(url|pushurl)|submodule\..+\.url"
_REMOTE_KEYS = r"branch\..+\.(remote|pushremote)|remote\.pushdefault"
# The settings that can name no program, and the values that they may have.
_HARMLESS = {
    r"core\.(repositoryformatversion|filemode|logallrefupdates|ignorecase|symlinks|precomposeunicode)": _ANY,
    r"core\.(autocrlf|eol|safecrlf|whitespace|quotepath|longpaths|abbrev|commentchar|compression|commitgraph)": _ANY,
    r"core\.(sparsecheckout|sparsecheckoutcone|untrackedcache|splitindex|preloadindex)|index\.(sparse|version)": _ANY,
    r"core\.fsmonitor": "false",
    r"extensions\.((compat)?objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone)": r"\w*",
    r"(user|author|committer)\.(name|email)|user\.useconfigonly|(commit|tag)\.gpgsign|init\.defaultbranch": _ANY,
    r"remote\..+\.(fetch|push|tagopt|mirror|prune|prunetags|promisor|partialclonefilter|skipdefaultupdate)": _ANY,
    r"remote\..+\.(skipfetchall|followremotehead|gh-resolved)": _ANY,
    _URL_KEYS: _ADDRESS,
    _REMOTE_KEYS: _ADDRESS,
    r"branch\..+\.(merge|rebase|description|vscode-merge-base)|branch\.(autosetupmerge|autosetuprebase|sort)": _ANY,
    r"submodule\.(.+\.)?active|submodule\.recurse|submodule\..+\.(branch|ignore|shallow|fetchrecursesubmodules)": _ANY,
    r"submodule\..+\.update": "checkout|rebase|merge|none",
    r"pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.(prune|prunetags)": _ANY,
    r"merge\.(ff|conflictstyle)|rebase\.(autosquash|autostash|updaterefs)|diff\.(renames|algorithm)": _ANY,
    r"log\.(date|follow|decorate)|blame\.date|status\.(short|branch|submodulesummary)|tag\.sort": _ANY,
    r"diff\.(submodule|colormoved)|maintenance\.strategy|fetch\.recursesubmodules": _ANY,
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


def commands_in(steps: bytes) -> list[bytes]:
    """The lines of a rebase's list of steps that run a shell command."""
    return re.findall(rb"(?m)^[ \t\r]*((?:exec|x)\b.*)", steps)


def remote_names(settings: Settings) -> set[str]:
    return {found[1] for key, _ in settings if (found := re.fullmatch(r"remote\.(.+)\.url", key))}


def local_remotes(settings: Settings) -> set[str]:
    """The paths that git may push to. It takes the name of a remote that does not exist for one."""
    addresses = {value for key, value in settings if re.fullmatch(_REMOTE_KEYS, key)} - remote_names(settings)
    addresses |= {value for key, value in settings if re.fullmatch(_URL_KEYS, key)}
    paths = {address.removeprefix("file://") for address in addresses}
    return {path for path in paths if ":" not in path.partition("/")[0]}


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


@lru_cache(16)
def settings(git: str, content: bytes) -> Settings:
    """Raises OSError if git cannot read them. Includes are not followed."""
    lines = content.split(b"\n")
    # Git repeats a section's name for each key in it, so a small file can have a huge listing.
    longest_section = max((len(line) for line in lines if b"[" in line), default=0)
    if len(content) > MAX_BYTES or len(lines) * longest_section > _MAX_LISTED_BYTES:
        raise OSError(errno.EFBIG, "they are too long")
    listed = run(git, "config", "--file=-", "--list", "--null", "--no-includes", given=content) if content else b""
    if listed is None:
        raise OSError(errno.EINVAL, "git cannot read them" if git else "git is not installed")
    pairs = (os.fsdecode(line).partition("\n") for line in listed.split(b"\0")[:-1])
    return tuple((key, value if has_value else "true") for key, has_value, value in pairs)


def named_by(git: str, files: list[str], home: str) -> Named:
    """The files that these include, and the hook folders and programs that any of them names. Raises OSError."""
    files, named = list(files), Named()
    for file in files:
        content = read(file)
        # Most name nothing, and starting git takes longer than looking.
        if len(content) <= MAX_BYTES and not re.search(rf"(?i)({_NAMING})\b".encode(), content):
            continue
        for key, value in settings(git, content):
            if not re.fullmatch(r"include(if\..*)?\.path", key):
                for path, if_file in named_in(key, value, home).items():
                    named[path] = if_file and named.get(path, True)
            elif (included := os.path.join(os.path.dirname(file), _expanded(value, home))) not in files:
                named[included] = False
                files.append(included)
        if len(files) > _MAX_INCLUDES:
            raise OSError(errno.ELOOP, "they include too many files")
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
    named = Named()
    for position, word in enumerate(words):
        if path := _expanded(word.rstrip(";"), home):
            # Only the first word is sure to be a program, and without a slash it is looked up in PATH.
            named.setdefault(path, position > 0 or "/" not in path)
    return named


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
    """The git directory that `top`'s .git entry names, then its common directory if it has one. Raises OSError."""
    git_dir = follow(f"{top}/.git")[0]
    if not os.path.isdir(git_dir):
        if not (pointer := read(git_dir)).startswith(b"gitdir: "):
            return []
        git_dir = resolve(top, pointer.removeprefix(b"gitdir: "))
    return with_common_dir(git_dir)


def with_common_dir(git_dir: str) -> list[str]:
    common = read(f"{git_dir}/commondir")
    return [git_dir, resolve(git_dir, common)] if common else [git_dir]


def is_of_worktree(git_dir: str) -> bool:
    """Whether it lies where a repository keeps its worktrees' git directories."""
    return os.path.dirname(git_dir).endswith("/worktrees")


def resolve(base: str, line: bytes) -> str:
    return follow(os.path.join(base, os.fsdecode(line.rstrip(b"\r\n").partition(b"\0")[0])))[0]


def named_paths(git: str, home: str, top: str, folders: list[str], for_all: Named) -> list[str]:
    """What git obeys in one work tree, beyond its git directories `folders`, with each link on the way to it.

    `for_all` is from the user's settings. Raises OSError.
    """
    # A worktree's commondir is written last, and may be gone for a while.
    folders = list(dict.fromkeys([*folders, *(resolve(one, b"../..") for one in folders if is_of_worktree(one))]))
    files = [f"{folder}/{name}" for folder in folders for name in SETTINGS_FILES]
    hooks = [f"{folder}/hooks" for folder in folders]
    # A whole hooks folder or a file of settings can be a link.
    paths = list(filter(os.path.islink, (*hooks, *files)))
    work_trees = {top, *(folder.removesuffix("/.git") for folder in folders)} - set(folders)
    for name, if_file in (*named_by(git, files, home).items(), *for_all.items()):
        found = [path for tree in work_trees if if_file and _may_be_file(path := os.path.join(tree, name))]
        # A bare word that happens to be a file's name, such as HEAD, says nothing about other folders.
        if not if_file or (found and re.search(r"[/.]", name)):
            # In a bare repository, and during a push, git runs in the git directory.
            found += [os.path.join(base, name) for base in (top, *folders)]
        paths += found
    # A hook is often a link to a script elsewhere.
    paths += links_in((*hooks, *paths))
    return list(dict.fromkeys(path for real, links in map(follow, paths) for path in (real, *links)))


def _may_be_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except OSError as error:
        return error.errno == errno.EACCES
