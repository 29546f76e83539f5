"""What an extension asks for. It is read from bytes, and nothing is run."""

import codecs
import re
import sys
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from pi_core.errors import UserError
from pi_sandbox.packages.documents import Document
from pi_sandbox.trust import grants
from pi_sandbox.trust.permissions import MAX_PERMISSIONS, Permissions

MAX_BYTES = 16_384
MAX_LINE_BYTES = 2_000
MAX_DEPENDENCIES = 64
_OPENING = b"/// script"


class Manifest(Struct, frozen=True):
    # None when the manifest has no such key, which is not the same as an empty list.
    permissions: tuple[str, ...] | None = None
    timeout: float | None = None
    on_failure: Literal["stop", "skip"] | None = None
    dependencies: tuple[str, ...] = ()
    # Of a package in which some entries list permissions and others do not.
    partial: bool = False

    @property
    def lists_all(self) -> bool:
        return self.permissions is not None and not self.partial

    def asks_for(self, usual_timeout: float) -> list[str]:
        """All in it that needs consent."""
        asked = list(self.permissions or ())
        if self.timeout and self.timeout > usual_timeout:
            asked.append(grants.timeout_grant(self.timeout))
        if self.on_failure == "stop":
            asked.append(grants.STOP)
        return asked + [f"package:{requirement}" for requirement in self.dependencies]


class _Settings(Struct):
    permissions: Annotated[list[str], Meta(max_length=MAX_PERMISSIONS)] | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e8)] | None = None
    on_failure: Literal["stop", "skip"] | None = None


class _StrictSettings(_Settings, forbid_unknown_fields=True):
    pass


class _Tools(Struct):
    pi: _StrictSettings = field(default_factory=_StrictSettings)


class _Script(Struct, forbid_unknown_fields=True, rename="kebab"):
    dependencies: Annotated[list[str], Meta(max_length=MAX_DEPENDENCIES)] = []
    requires_python: str = ""
    tool: _Tools = field(default_factory=_Tools)


class _Package(Struct):
    pi: _Settings = field(default_factory=_Settings)


NONE = Manifest()


def merge(entries: list[Manifest]) -> Manifest:
    """The manifest of a package, from those of its entries."""
    lists = [one.permissions for one in entries if one.permissions is not None]
    failures = {one.on_failure for one in entries}
    return Manifest(
        permissions=tuple(dict.fromkeys(text for listed in lists for text in listed)) if lists else None,
        timeout=max((one.timeout for one in entries if one.timeout), default=None),
        on_failure="stop" if "stop" in failures else "skip" if failures == {"skip"} else None,
        partial=len(lists) < len(entries),
    )


def from_comment(path: str, source: bytes) -> Manifest | None:
    """The PEP 723 block of a Python file, or the same block in `//` comments of a TypeScript file."""
    if _OPENING not in source:
        return None
    python = path.endswith(".py")
    text = _block(path, source, b"#" if python else b"//")
    if text is None:
        return None
    document = Document(path, text)
    script = document.toml(_Script)
    if misspelt := re.search(r"(?i)\[(tool\.pi[-_]?sandbox)", text):
        raise document.error("the section is named [tool.pi]. Rename it.", misspelt[1])
    if script.dependencies and not python:
        raise document.error("only a Python extension can list dependencies here. Use package.json.", "dependencies")
    if script.requires_python:
        _check_python(document, script.requires_python)
    return _manifest(document, script.tool.pi, script.dependencies)


def from_package(path: str, source: bytes) -> Manifest:
    """The `pi` key of package.json, where Pi's own keys sit beside ours."""
    document = Document.of_bytes(path, source)
    return _manifest(document, document.json(_Package).pi, [])


def _check_python(document: Document, wanted: str) -> None:
    """Workers run on our own interpreter."""
    from packaging.specifiers import SpecifierSet

    running = ".".join(map(str, sys.version_info[:3]))
    try:
        fits = running in SpecifierSet(wanted)
    except ValueError:
        raise document.error(
            'requires-python takes versions such as ">=3.11". Correct it.', "requires-python"
        ) from None
    if not fits:
        message = f"this needs Python {wanted}, and pi-sandbox runs on {running}. Install pi-sandbox on such a Python."
        raise document.error(message, "requires-python")


def _manifest(document: Document, declared: _Settings, dependencies: list[str]) -> Manifest:
    document.each(declared.permissions or (), lambda text: Permissions([text]), "permissions")
    permissions = None if declared.permissions is None else tuple(Permissions(declared.permissions))
    requirements = document.each(dependencies, grants.check_requirement, "dependencies")
    return Manifest(permissions, declared.timeout, declared.on_failure, tuple(requirements))


def _block(path: str, source: bytes, mark: bytes) -> str | None:
    """The block's TOML, after enough blank lines that its line numbers are the file's."""
    lines = [line.rstrip() for line in source.removeprefix(codecs.BOM_UTF8).splitlines()]
    opening, closing = mark + b" " + _OPENING, mark + b" ///"
    if opening not in lines:
        for number, line in enumerate(lines, 1):
            if line.split() in ([mark, b"///", b"script"], [mark + b"///", b"script"]) and line.startswith(mark):
                raise UserError(f"{path}:{number}: a manifest opens with exactly `{opening.decode()}`. Correct it.")
        return None
    start = lines.index(opening) + 1
    content: list[bytes] = []
    size = 0
    for line in lines[start:]:
        size += len(line) + 1
        if line == closing:
            if opening in lines[start:]:
                second = lines.index(opening, start) + 1
                raise UserError(f"{path}:{second}: a second manifest. Keep one `/// script` block.")
            return "\n" * start + b"\n".join(content).decode(errors="replace")
        if size > MAX_BYTES or len(line) > MAX_LINE_BYTES:
            raise UserError(
                f"{path}:{start}: the manifest is too long. Keep it to {MAX_BYTES} bytes, and {MAX_LINE_BYTES} a line."
            )
        if line and not line.startswith(mark):
            break
        content.append(line.removeprefix(mark).removeprefix(b" "))
    raise UserError(f"{path}:{start}: the manifest is not closed. End it with the line `{closing.decode()}`.")
