"""How the source of an npm or git package is written, on a command line and in the settings."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.places import Places

NPM_NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
# A version, range or tag. npm reads anything else as a path, a URL or a repository.
_NPM = rf"npm:({NPM_NAME})(?:@([\w^~<>=*][\w.^~<>=*|+ -]*))?"
_URL = r"(?:https?|ssh|file)://.+|\w[\w.-]*@\w[\w.-]*:.+"
_ARCHIVE = r"\.(?:tgz|tar\.gz|tar)(?:@|$)"


def is_remote(text: str) -> bool:
    return text.startswith(("npm:", "git:")) or bool(re.fullmatch(_URL, text))


def normalize(text: str) -> str:
    """`npm:NAME[@VERSION]` or `URL[#REF]`. Raises UserError."""
    if text.startswith("npm:"):
        if not re.fullmatch(_NPM, text, re.ASCII) or re.search(_ARCHIVE, text, re.IGNORECASE):
            raise UserError(f"{one_line(text)!r} is not an npm package. Write npm:NAME or npm:NAME@VERSION.")
        return text
    url = re.sub(r"^git:(?!//)", "" if re.fullmatch(_URL, text[4:]) else "https://", text)
    if not url.isprintable() or re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
        raise UserError("That URL holds a login or a control character. Use a git credential helper, or SSH.")
    if not re.fullmatch(_URL, url) or re.fullmatch(r"\w+://[^/]*/?", url):
        raise UserError(f"{one_line(text)!r} is not a git source. Write git:HOST/PATH[@REF], or an https or ssh URL.")
    return "#".join(filter(None, split_ref(url)))


def split_ref(url: str) -> tuple[str, str]:
    """The repository and the ref, which follows a `#`, or an `@` in the path."""
    if "#" not in url and (parts := re.fullmatch(r"((?:\w+://[^/]*/|[^/:]+:(?!//)).*?[^/])@(.+)", url)):
        return parts[1], parts[2]
    repository, _, ref = url.partition("#")
    return repository, ref


def identity(source: str) -> str:
    """The same for every version of a package, and for every way to reach its repository."""
    if npm := re.match(f"npm:{NPM_NAME}", source):
        return npm[0]
    if not is_remote(source):
        return source
    address = source if source.startswith("git://") else source.removeprefix("git:")
    address = split_ref(address if "://" in address else "ssh://" + address.replace(":", "/", 1))[0]
    try:
        url = urlsplit(address)
    except ValueError:
        return source
    return f"git:{url.hostname or ''}{url.path.rstrip('/').removesuffix('.git')}"


def is_pinned(source: str) -> bool:
    """Whether it names one npm version or one commit, so that fetching it again would change nothing."""
    return bool(re.fullmatch(rf"npm:{NPM_NAME}@\d+\.\d+\.\d+[\w.+-]*|.+#[0-9a-f]{{40}}", source))


def trial_folder(source: str, places: Places) -> Path:
    """Where a package given with -e is kept."""
    return places.state / "fetched" / hashlib.sha256(source.encode()).hexdigest()[:16]
