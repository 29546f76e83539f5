"""Copies the files of one commit out of a git repository, running nothing of the repository's."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.packages import programs
from pi_sandbox.packages.snapshot import MAX_BYTES, MAX_FILES, Budget
from pi_sandbox.places import Places

GIT_SECONDS = 300
_GIT_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "transfer.fsckObjects=true", "gc.auto=0")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


def as_user(places: Places) -> dict[str, str]:
    """The variables for a URL that the user gave: their own configuration, for proxies and logins."""
    kept = {name: value for name, value in programs.environment(places).items() if name not in _REPOSITORY_VARIABLES}
    return kept | {"GIT_ALLOW_PROTOCOL": "https:http:ssh:file", "GIT_NO_LAZY_FETCH": "1"}


def as_stranger(places: Places) -> dict[str, str]:
    """For a URL that a package gave. With the user's logins, it could have a private repository copied into itself."""
    kept = {
        name: value
        for name, value in programs.environment(places).items()
        if name in ("PATH", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR") or name.lower().endswith("_proxy")
    }
    no_logins = {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    return kept | no_logins | {"GIT_ALLOW_PROTOCOL": "https:http", "GIT_NO_LAZY_FETCH": "1"}


def clone(source: str, repository: Path, tree: Path, environ: Mapping[str, str]) -> None:
    """A bare clone, whose files we write out ourselves: a checkout would obey its .gitattributes."""
    url, _, ref = source.partition("#")
    # A clone can start at a branch or a tag. Finding a commit takes the history.
    by_commit = re.fullmatch("[0-9a-f]{7,64}", ref)
    extent = [] if by_commit else ["--depth=1", f"--branch={ref}"] if ref else ["--depth=1"]
    _git(environ, "clone", "--quiet", "--bare", "--template=", *extent, "--", url, str(repository))
    tree.mkdir(parents=True)
    _export(f"--git-dir={repository}", ref if by_commit else "HEAD", tree, environ)


def _export(git_dir: str, commit: str, tree: Path, environ: Mapping[str, str]) -> None:
    # A few objects can stand for billions of files, so the listing is bounded too.
    listing = _git(environ, git_dir, "ls-tree", "-r", "-z", "--long", commit, most=MAX_FILES * 400)
    budget, files = Budget(), []
    for line in listing.split(b"\0")[:-1]:
        facts, _, path = os.fsdecode(line).partition("\t")
        mode, kind, identity, size = facts.split()
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise UserError(f"The repository holds the unsafe path {one_line(path)}. Do not install it.")
        if kind == "blob":  # Submodules are left out.
            budget.spend(path, 1, int(size))
            files.append((tree / path, mode, identity, int(size)))
    asked = "".join(f"{identity}\n" for _, _, identity, _ in files).encode()
    contents = _git(environ, git_dir, "cat-file", "--batch", given=asked)
    position, links = 0, []
    for file, mode, _, length in files:
        start = contents.index(b"\n", position) + 1
        position = start + length + 1
        file.parent.mkdir(parents=True, exist_ok=True)
        # A link is first written as a file, so that nothing can be written through it.
        with file.open("xb") as stream:
            stream.write(contents[start : position - 1])
        file.chmod(0o700 if mode == "100755" else 0o600)
        links += [file] if mode == "120000" else []
    for link in links:
        destination = link.read_bytes().partition(b"\0")[0]
        link.unlink()
        link.symlink_to(os.fsdecode(destination))


def _git(environ: Mapping[str, str], *arguments: str, given: bytes = b"", most: int = 2 * MAX_BYTES) -> bytes:
    git = programs.find("git", environ)
    if not git:
        raise UserError("Installing from a URL needs git. Install it, or download the extension and give its path.")
    command = [git, *(word for setting in _GIT_SETTINGS for word in ("-c", setting)), *arguments]
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        deadline = time.monotonic() + GIT_SECONDS
        child = subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=programs.NEUTRAL_FOLDER, env=environ
        )
        try:
            while True:
                ended = child.poll() is not None
                if os.fstat(stdout.fileno()).st_size > most or time.monotonic() > deadline:
                    raise UserError(
                        "The repository is too large or too slow. Download the extension and give its path."
                    )
                if ended:
                    break
                time.sleep(0.01)
        finally:
            child.kill()
            child.wait()
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            said = one_line(stderr.read(4000).decode(errors="replace"), 500)
            raise UserError(f"git failed. Check the URL, the branch or tag, and your access. It said: {said}")
        return stdout.read()
