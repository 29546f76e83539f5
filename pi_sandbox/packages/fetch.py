"""Fetches what `pi-sandbox install` names. Nothing of it runs, and nothing is kept before consent."""

import os
import re
import subprocess
import time
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages import discovery, programs
from pi_sandbox.packages.snapshot import MAX_BYTES, MAX_FILES, Budget, Snapshot
from pi_sandbox.places import Places

BUNDLED = Path(__file__).parents[1] / "bundled"
GIT_SECONDS = 300
_URL = r"(https?|ssh|file)://.+|\w[\w.-]*@\w[\w.-]*:.+"
_GIT_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "transfer.fsckObjects=true", "gc.auto=0")


def bundled() -> dict[str, Path]:
    return {found.name: Path(found.root) for found in discovery.in_folder(str(BUNDLED), "installed", MAX_FILES)}


def resolve(text: str, places: Places) -> str:
    """The source as it is saved. A bare word is always a bundled name, so no project's file can stand in for one."""
    text = re.sub(r"^git:(?!//)", "" if re.fullmatch(_URL, text[4:]) else "https://", text)
    if re.fullmatch(_URL, text):
        if not text.isprintable() or re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", text):
            raise UserError("That URL holds a login or a control character. Use a git credential helper, or SSH.")
        return text
    if text in bundled() or text.replace("-", "_") in bundled():
        return f"bundled:{text if text in bundled() else text.replace('-', '_')}"
    path = absolute(text, places.project)
    if ("/" in text or text.startswith(".") or text.endswith(discovery.SUFFIXES)) and os.path.exists(path):
        return path
    raise UserError(
        f"Cannot install {one_line(text)!r}. Give a path that exists, such as ./my-extension, a git URL, or a bundled"
        f" extension: {', '.join(sorted(bundled())) or 'there are none'}."
    )


def fetch(source: str, stage: Path, places: Places) -> Path:
    """Puts the source's files into a new folder under `stage`, as its one file or folder, and returns that."""
    if source.startswith("bundled:"):
        name = source.removeprefix("bundled:")
        if name not in bundled():
            raise UserError(f"{name} is no longer bundled. Run `pi-sandbox remove {name}`.")
        origin = bundled()[name]
    else:
        origin = Path(source) if source.startswith("/") else _clone(source, stage, places)
    stem = discovery.safe_name(discovery.stem(origin.name) if origin.is_dir() else origin.stem)
    target = stage / "ready" / (stem if origin.is_dir() else stem + origin.suffix)
    Snapshot(os.path.realpath(origin), Budget()).write(target)
    target.parent.mkdir(exist_ok=True)
    return target


def _clone(source: str, stage: Path, places: Places) -> Path:
    """A bare clone, whose files we write out ourselves: a checkout would obey its .gitattributes."""
    url, _, ref = source.partition("#")
    repository = stage / "repository"
    branch = [f"--branch={ref}"] if ref else []
    _git(places, "clone", "--quiet", "--bare", "--depth=1", "--template=", *branch, "--", url, str(repository))
    tree = stage / "tree" / discovery.safe_name(re.split("[/:]", url.rstrip("/").removesuffix("/.git"))[-1])
    tree = tree.with_name(tree.name.removesuffix(".git"))
    tree.mkdir(parents=True)
    _export(f"--git-dir={repository}", tree, places)
    return tree


def _export(git_dir: str, tree: Path, places: Places) -> None:
    # A few objects can stand for billions of files, so the listing is bounded too.
    listing = _git(places, git_dir, "ls-tree", "-r", "-z", "--long", "HEAD", most=MAX_FILES * 400)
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
    contents = _git(places, git_dir, "cat-file", "--batch", given=asked)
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


def _git(places: Places, *arguments: str, given: bytes = b"", most: int = 2 * MAX_BYTES) -> bytes:
    """Runs git with the user's own configuration, for proxies and logins, and with no repository's."""
    import tempfile

    environ = programs.environment(places)
    git = programs.find("git", environ)
    if not git:
        raise UserError("Installing from a URL needs git. Install it, or download the extension and give its path.")
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
        environ.pop(name, None)
    environ |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:file", "GIT_NO_LAZY_FETCH": "1"}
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
