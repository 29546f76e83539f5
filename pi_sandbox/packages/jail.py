"""`python -I -m pi_sandbox.packages.jail FOLDER COMMAND...` runs the package installer for the host.

It unpacks archives and names scripts as a stranger's package tells it to, so it may write only in FOLDER.
"""

import os
import runpy
import sys

from pi_sandbox.kernel import support

PIP = "pip"


def _write_only_in(folder: str) -> None:
    from pi_sandbox.kernel import landlock, paths, process

    rules = paths.grant("/", paths.READ | paths.EXECUTE | paths.RESOLVE_UNIX)
    rules += paths.grant(folder, paths.WRITE | paths.MAKE_SYMLINK) + paths.grant(os.devnull, paths.WRITE)
    process.drop_privileges()
    landlock.restrict(rules, support.landlock_abi(), allow_tcp=True)


def _refuse_processes(event: str, _: object) -> None:
    # Even with --only-binary, pip builds a source package that a wheel's metadata names by URL. Every build
    # and every checkout is a new process, so a pip that can start none runs nobody's code.
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        raise PermissionError("only wheels can be installed, so nothing may be built")


def main(folder: str, *command: str) -> None:
    # Without Landlock, only the user's own extensions get this far.
    if support.landlock_abi():
        _write_only_in(folder)
    if command[0] != PIP:
        os.execv(command[0], command)
    sys.argv = list(command)
    sys.addaudithook(_refuse_processes)
    runpy.run_module(PIP, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
