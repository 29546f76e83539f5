"""The file tools work on UTF-8. What they would garble is refused, and no other encoding is guessed at."""

import codecs
import shlex

from pi_core.tool import ToolError

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UTF32_MARKS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
# As in git, a NUL among this many first bytes makes a file binary.
SNIFF_BYTES = 8000


def require_text(path: str, start: bytes) -> None:
    """Raises ToolError for a file that begins like UTF-16, UTF-32 or binary data."""
    if start.startswith(UTF16_MARKS + _UTF32_MARKS):
        name = "UTF-32" if start.startswith(_UTF32_MARKS) else "UTF-16"
        command = f"iconv -f {name} -t UTF-8 {shlex.quote(path)}"
        raise ToolError(f"{path} is {name} text, and this tool works on UTF-8. Use bash: `{command}` shows it.")
    if start.find(b"\0", 0, SNIFF_BYTES) >= 0:
        raise ToolError(
            f"{path} holds NUL bytes: it is a binary file, or UTF-16 without a byte order mark. "
            f"Use bash: `file {shlex.quote(path)}` says what it is."
        )


def require_same_encoding(path: str, old: bytes, added: str, *, whole: bool = True) -> None:
    """Raises ToolError unless `added`, as UTF-8, fits a file that holds `old`, or only begins with it."""
    require_text(path, old)
    if added.isascii():
        return
    try:
        codecs.getincrementaldecoder("utf-8")().decode(old, final=whole)
    except UnicodeDecodeError as error:
        line = old.count(b"\n", 0, error.start) + 1
        raise ToolError(
            f"{path} is not UTF-8 (see line {line}), so only ASCII can be put in it. Nothing was changed. "
            "Use bash with iconv to write other characters in the file's own encoding."
        ) from None


def require_legible(path: str, text: str) -> None:
    """Raises ToolError for decoded text that is largely noise. A few stray bytes do no harm."""
    if text.count("\ufffd") + text.count("\0") > max(len(text) // 10, 32):
        raise ToolError(
            f"{path} is a binary file, or text that is not UTF-8. "
            f"Use bash: `file {shlex.quote(path)}` says what it is, and iconv converts text."
        )
