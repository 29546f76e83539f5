"""What the soak and the host kills share: a project, an MCP server that writes in it, and commands that change it."""

import stat

from mcp_rig import configure, stdio
from rig import write

DECOY = "decoy-key"
OPTIONS = ("--grant", "mcp.t=write:notes")
HOOK = ".git/hooks/pre-commit"


def prepare(rig):
    for name, text in {"notes/0": "old", "work/0/a": "old", ".git/HEAD": "ref: refs/heads/main\n", HOOK: ""}.items():
        write(rig.project / name, text)
    for name in ("objects", "refs"):
        (rig.project / ".git" / name).mkdir()
    write(rig.home / ".ssh/id_decoy", DECOY)
    configure(rig, t=stdio(rig, "notes"))


def churn(number):
    """Deletes a tree, makes one, moves it, and changes a mode. The project stays the same size."""
    folder = f"work/{number % 5}"
    return f"rm -rf {folder} new; mkdir new; seq {number} {number + 500} > new/a; chmod 700 new/a; mv new {folder}"


def tree(root):
    """By path, the mode and the content."""
    return {
        str(path.relative_to(root)): (stat.filemode(path.lstat().st_mode), path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }
