"""The zygote's first lines, run as `python -I -S boot.py HOST_PID LIBRARY_FOLDER...`."""

import os
import sys
from importlib.machinery import PathFinder


class OwnPackages:
    """Finds our two packages without putting their folder, which may be a checkout, on the import path."""

    folder = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> object:
        return PathFinder.find_spec(name, [cls.folder]) if name in ("pi_core", "pi_sandbox") else None


def boot() -> None:
    import gc

    # Nearly all that is imported here lives for good, so collecting would only cost time.
    gc.disable()
    os.setsid()
    os.chdir("/")
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    host, *libraries = sys.argv[1:]
    del sys.argv[1:]
    sys.path += libraries
    sys.meta_path.insert(0, OwnPackages)  # type: ignore[arg-type]
    # Found now, as a worker may not list the folder that holds them.
    import pi_core  # noqa: F401
    from pi_sandbox.launcher import zygote

    zygote.serve(int(host))


if __name__ == "__main__":
    boot()
