"""The jail of a package installer. It unpacks what a stranger's package tells it to, so it writes in one folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pi_sandbox.kernel import paths, support
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.wire.jobs import Job, encoded

# Even with --only-binary, pip builds a source package that a wheel's metadata names by URL. Every build and every
# checkout is a new process, so a pip that can start none runs nobody's code.
PIP_WITHOUT_PROCESSES = """
import runpy, sys
def refuse(event, _):
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        raise PermissionError("only wheels can be installed, so nothing may be built")
sys.addaudithook(refuse)
runpy.run_module("pip", run_name="__main__")
"""


def installer_job(command: Sequence[str], folder: Path, cwd: Path | str, environ: Mapping[str, str]) -> Job:
    """It reads as the user does, for the index's address and login, and has the network."""
    rules = paths.grant("/", paths.RUN | paths.RESOLVE_UNIX, ["/dev"]) + paths.grant("/dev/urandom", paths.READ)
    rules += paths.grant(folder, paths.WRITE | paths.MAKE_SYMLINK) + paths.grant(os.devnull, paths.READ | paths.WRITE)
    spec = Spec(profile="installer", rules=rules, landlock_abi=support.landlock_abi(), shielded=[os.getpid()])
    return Job(
        argv=[os.fsencode(word) for word in command],
        cwd=os.fsencode(cwd),
        environ=encoded(environ),
        # Without Landlock, only the user's own extensions get this far.
        spec=None if support.unavailable() else spec,
    )
