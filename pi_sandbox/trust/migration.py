"""Release 0.1 saved a decision and kept a data folder for each entry of a package. Now a package has one of each."""

import os
from contextlib import suppress

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_sandbox.packages.discovery import Found
from pi_sandbox.places import Places
from pi_sandbox.trust import decisions
from pi_sandbox.trust.candidate import Reader, data_dir
from pi_sandbox.trust.decisions import Decision, Decisions
from pi_sandbox.trust.policy import Policy


def merge_decisions(every: list[Found], saved: Decisions, places: Places, policy: Policy) -> None:
    """Changes both `saved` and the file, when there is anything to merge."""
    for found in every:
        if _is_saved_by_entry(found, saved):
            digest = ""
            if not found.own:
                with suppress(UserError):
                    digest = Reader(places, policy).read(found).digest
            with decisions.editing(places) as current:
                if _is_saved_by_entry(found, current):
                    _merge(found, digest, current)
            saved.extensions, saved.disabled = current.extensions, current.disabled


def merge_data(found: Found, places: Places) -> None:
    """A file whose name another entry has taken goes into a folder named after its own entry."""
    target = data_dir(found, places)
    if not found.package or target.exists():
        return
    for entry in found.entries:
        name = found.entry_name(entry)
        folder = data_dir(replace(found, name=name, entries=(entry,), package=False), places)
        if folder != target and folder.is_dir():
            target.mkdir(0o700, parents=True, exist_ok=True)
            taken = set(os.listdir(target))
            for file in set(os.listdir(folder)) - taken:
                (folder / file).rename(target / file)
            if os.listdir(folder):
                folder.rename(target / name)
            else:
                folder.rmdir()


def _is_saved_by_entry(found: Found, saved: Decisions) -> bool:
    if not found.package or found.origin == "policy" or found.key in saved.extensions:
        return False
    return any(found.entry_key(entry) in saved.extensions for entry in found.entries)


def _merge(found: Found, digest: str, saved: Decisions) -> None:
    """The package gets all that its running entries had. An entry that did not run stays off."""
    keys = [found.entry_key(entry) for entry in found.entries]
    old = {key: saved.extensions[key] for key in keys if key in saved.extensions}
    if all(one.digest != digest for one in old.values()):
        digest = next(iter(old.values())).digest  # It has changed, and is asked about as before.
    allowed = {key: one for key, one in old.items() if one.digest == digest and one.load}
    running = [one for key, one in allowed.items() if key not in saved.disabled] or list(allowed.values())
    asked = list(dict.fromkeys(grant for one in old.values() for grant in one.asked))
    granted = list(dict.fromkeys(grant for one in running for grant in one.granted))
    saved.extensions[found.key] = Decision(digest, bool(allowed), asked, granted)
    if found.own:
        return  # The same keys serve an entry that is given to -e by itself.
    saved.disabled += [key for key in keys if allowed and key not in allowed and key not in saved.disabled]
    for key in old:
        del saved.extensions[key]
