"""Where an MCP server may write once the user says yes: the files and folders that it was given to read."""

from collections.abc import Mapping
from contextlib import suppress

from pi_core.errors import UserError
from pi_sandbox.access import file_grants
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.repository import Repository
from pi_sandbox.kernel.paths import within, within_any
from pi_sandbox.packages.servers import Server
from pi_sandbox.places import Places
from pi_sandbox.trust.servers import program_files


def written_on_request(
    server: Server,
    granted: Mapping[str, str],
    writable: list[str],
    places: Places,
    protected: Protected,
    own: Repository | None,
) -> dict[str, str]:
    """Each real path, with its name in a `write:` grant. `granted` has the real path of each file grant."""
    found, program = {}, list(program_files(server, places))
    for permission, path in granted.items():
        name = permission.partition(":")[2]
        if not (within_any(path, writable) or path in program):
            with suppress(UserError):
                found[file_grants.resolve(f"write:{name}", places, protected)] = name
    # As with a grant, the work tree brings its git directories.
    if own and own.is_confirmed and not any(map(protected.why_not_a_root, own.git_dirs)):
        for path, name in list(found.items()):
            if within(own.top, path):
                found |= {folder: name for folder in own.git_dirs if not within_any(folder, [path, *writable])}
    return found
