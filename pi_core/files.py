"""Reads the files that people write, with errors that name the file, the cause and the remedy."""

import os
import stat
from pathlib import Path
from typing import TypeVar

import msgspec

from pi_core import jsontext
from pi_core.errors import UserError
from pi_core.text import one_line

T = TypeVar("T")

MEGABYTE = 1024 * 1024
MAX_BYTES = 16 * MEGABYTE
# O_NONBLOCK, since opening a FIFO would otherwise wait for a writer.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


def confine(path: Path, root: Path) -> Path:
    """Where `path` really leads, which must be beneath `root`, of the same kind and not in a `.git` folder."""
    real, real_root = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    if not real.is_relative_to(real_root):
        raise UserError(f"{path} leads out of {root}, so it was not read. Put a copy there instead.")
    if any(part.lower() == ".git" for part in real.relative_to(real_root).parts):
        raise UserError(f"{path} leads into a .git folder, so it was not read. Put a copy elsewhere instead.")
    # The root can hold the user's secrets too: a .env file, or everything if it is the home folder.
    if real.suffix.lower() != path.suffix.lower() and not os.path.isdir(real):
        raise UserError(f"{path} leads to another kind of file, so it was not read. Put a copy there instead.")
    return real


def root_for(path: Path, project: Path) -> Path | None:
    """The root for an absolute path that the user named: what lies in the project is still the project's to link."""
    in_project = path.is_relative_to(project)
    return project if in_project and (os.path.isdir(path) or os.path.realpath(path) != str(path)) else None


def _open_without_links(real: Path) -> int:
    """Fails if a link has been swapped into the path since it was checked."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(real.anchor, flags)
    try:
        for part in real.parts[1:-1]:
            inner = os.open(part, flags, dir_fd=folder)
            os.close(folder)
            folder = inner
        return os.open(real.name, _READ | os.O_NOFOLLOW, dir_fd=folder)
    finally:
        os.close(folder)


def read_bytes(path: Path, *, root: Path | None = None, limit: int = MAX_BYTES) -> bytes:
    """A regular file of at most `limit` bytes. Give `root` for a path that the user did not choose."""
    try:
        fd = os.open(path, _READ) if root is None else _open_without_links(confine(path, root))
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise UserError(f"{path} is not a regular file. Use one that is, not a folder, pipe or device.")
            if status.st_size > limit:
                raise UserError(f"{path} is larger than {limit / MEGABYTE:g} MB. Shorten or split it.")
            with open(fd, "rb", closefd=False) as file:
                # Files under /proc claim to be empty.
                return file.read(status.st_size or limit)
        finally:
            os.close(fd)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def decode_text(data: bytes, name: object) -> str:
    """UTF-8 without its byte order mark, and with Unix line ends."""
    try:
        text = data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, root: Path | None = None, limit: int = MAX_BYTES) -> str:
    return decode_text(read_bytes(path, root=root, limit=limit), path)


def parse_json(text: str, type: type[T], name: object) -> T:
    """JSON of the given type. Blank text counts as an empty object."""
    try:
        parsed = jsontext.decode(msgspec.json.Decoder(float_hook=_number), text if text.strip() else "{}")
    except ValueError as error:
        remedy = unseen_space(text) or "Use straight double quotes, and no comments or trailing commas."
        raise UserError(f"{name} is not valid JSON: {error}. {remedy}") from None
    try:
        return convert(parsed, type)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def convert(value: object, type: type[T]) -> T:
    """Raises UserError, which does not name the file."""
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        from pi_core.validation import explained

        raise UserError(one_line(explained(error, value, type), 500)) from None


def _number(text: str) -> float:
    """To JavaScript, and so to Pi, 2e5 and 200000.0 are whole numbers."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def unseen_space(text: str) -> str | None:
    """The remedy for a syntax error that nobody could spot, in text copied from a web page."""
    before, found, _ = text.partition("\xa0")
    line = before.count("\n") + 1
    return f"Line {line} has a no-break space. Type a plain one in its place." if found else None


def read_json(path: Path, type: type[T], *, root: Path | None = None, limit: int = MAX_BYTES) -> T:
    return parse_json(read_text(path, root=root, limit=limit), type, path)
