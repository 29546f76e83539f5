"""Characters that a model types in place of one another, and the file names that they hide."""

import os
import unicodedata
from contextlib import suppress
from pathlib import PurePath

GROUPS = (
    "'\u2018\u2019\u201a\u201b\u02bc",
    '"\u201c\u201d\u201e\u201f',
    "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    " \u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
)
_PLAIN = {ord(character): group[0] for group in GROUPS for character in group[1:]}


def _fold(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name).translate(_PLAIN)


def suggestion(path: str) -> str:
    """A sentence that gives the real spelling of a missing path, or of its folders. Empty if there is none.

    The path is never opened in its place, since guards have not seen it.
    """
    real = PurePath()
    for name in PurePath(path).parts:
        if not os.path.lexists(real / name):
            with suppress(OSError):
                name = min((other for other in os.listdir(real) if _fold(other) == _fold(name)), default=name)
        real /= name
    if real == PurePath(path):
        return ""
    import json

    return f"A name on disk only looks the same. With it, the path is {json.dumps(str(real))} (as a JSON string)."
