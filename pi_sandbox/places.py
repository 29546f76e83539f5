"""Where our own state lives. No worker or tool may write here, but for the folders given to it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_sandbox.kernel.paths import within


class Places(Struct, frozen=True):
    """All paths are absolute, with symlinks resolved."""

    home: Path
    agent_dir: Path
    project: Path
    # Where the user keeps sessions, other than in the agent folder.
    sessions: tuple[Path, ...] = ()

    @classmethod
    def find(cls, project: Path | None = None, agent_dir: Path | None = None) -> "Places":
        home = Path.home()
        agent_dir = agent_dir or Path(os.environ.get("PI_CODING_AGENT_DIR") or home / ".pi" / "agent")
        try:
            project = (project or Path.cwd()).resolve()
        except FileNotFoundError:
            raise UserError("The current folder no longer exists. Change to one that does.") from None
        return cls(home.resolve(), Path(os.path.expanduser(agent_dir)).resolve(), project)

    @property
    def state(self) -> Path:
        return self.agent_dir / "sandbox"

    @property
    def code(self) -> Path:
        """Copies of approved extensions, by hash. Tools may read them, since skills can live there."""
        return self.state / "code"

    @property
    def project_state(self) -> Path:
        """Holds this project's tool cache and its extensions' data."""
        digest = hashlib.sha256(os.fsencode(self.project)).hexdigest()[:16]
        return self.state / "projects" / f"{self.project.name[:40]}-{digest}"

    @property
    def journal(self) -> Path:
        """What this project's runs changed, for undo."""
        return self.project_state / "undo"

    def is_any_project(self, folder: Path) -> bool:
        """This one, or another where tools have run, and may have left anything."""
        if folder == self.project:
            return True
        return not self.home.is_relative_to(folder) and replace(self, project=folder).project_state.exists()

    def named(self, granted: str) -> str:
        """The absolute path that the text of a `read:` or `write:` grant names. Follows no link."""
        is_in_home = granted == "~" or granted.startswith("~/")
        return os.path.normpath(f"{self.home}{granted[1:]}" if is_in_home else os.path.join(self.project, granted))

    def in_project(self, path: str) -> bool:
        """Whether the project's author has a say in what is at this absolute path, by its name or where it leads.

        A project that holds the home folder, or is the root, does not make the user's own programs its own.
        """
        names = (os.path.normpath(path), os.path.realpath(path))
        return not within(self.home, self.project) and any(within(name, self.project) for name in names)

    @contextmanager
    def locked(self, lock: Path) -> Iterator[None]:
        """Holds a lock file in our state, making its folder if need be. Other processes wait their turn."""
        import fcntl

        for folder in (self.state, lock.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
