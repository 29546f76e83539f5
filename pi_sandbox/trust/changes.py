"""What has changed in an extension since the copy that was last approved."""

from collections.abc import Iterator

from pi_core.errors import UserError
from pi_core.text import one_line, plain
from pi_sandbox.packages.snapshot import Budget, Snapshot, copy_path
from pi_sandbox.places import Places
from pi_sandbox.trust.candidate import Candidate

_LISTED = 8
# difflib is quadratic at worst.
_DIFF_LINES = 3_000


def summary(candidate: Candidate, old_digest: str, places: Places) -> str:
    old, new = _approved(candidate, old_digest, places), candidate.snapshot
    if not old or not new:
        return "its files differ, and no earlier copy is kept."
    words = [
        f"{_label(name, new)} {'added' if name not in old.files else 'edited' if name in new.files else 'removed'}"
        for name in _changed(old, new)
    ]
    more = f" and {len(words) - _LISTED} more" if len(words) > _LISTED else ""
    return f"{', '.join(words[:_LISTED])}{more}."


def diff(candidate: Candidate, old_digest: str, places: Places) -> Iterator[str]:
    import difflib

    old, new = _approved(candidate, old_digest, places), candidate.snapshot
    if not old or not new:
        return
    for name in _changed(old, new):
        before, after, label = _lines(old, name), _lines(new, name), f"{candidate.found.name}: {_label(name, new)}"
        if max(len(before), len(after)) > _DIFF_LINES:
            yield f"{label} has changed, and is too long to compare here."
        else:
            yield from difflib.unified_diff(before, after, f"{label} (approved)", f"{label} (now)", lineterm="")


def _approved(candidate: Candidate, digest: str, places: Places) -> Snapshot | None:
    found = candidate.found
    try:
        return Snapshot(str(copy_path(places.code, digest, found.root, not found.is_folder)), Budget())
    except (OSError, UserError):
        return None


def _changed(old: Snapshot, new: Snapshot) -> list[str]:
    return sorted(name for name in old.files | new.files if old.files.get(name) != new.files.get(name))


def _label(name: str, snapshot: Snapshot) -> str:
    return one_line(name or snapshot.root.rpartition("/")[2], 80)


def _lines(snapshot: Snapshot, name: str) -> list[str]:
    """Control characters are spelled out, since dropping one could hide code."""
    try:
        lines = [line.decode(errors="backslashreplace") for line in snapshot.read(name).splitlines()]
    except UserError:
        lines = [snapshot.files[name]] if name in snapshot.files else []
    return [line if plain(line) == line else ascii(line) for line in lines]
