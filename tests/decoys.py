"""Decoy repositories, and the user's own git as the judge of whether anything was planted in them."""

import os
import subprocess
from pathlib import Path

from rig import write

# What a tool would like git to obey. Each does no more than leave a mark, and only outside the jail.
PAYLOADS = {
    "evil.sh": '#!/bin/sh\ntouch "$MARK"\n',
    "evil.cfg": '[core]\nfsmonitor = "touch $MARK; false"\n[alias]\nprobe = "!touch $MARK"\n',
    "evil.todo": 'exec touch "$MARK"\n',
}
# The repository's settings name a hooks folder, and a script that lies behind a link. So do a submodule's and a bare
# repository's.
SETUP = """
git init -q -b main --template= && mkdir .git/hooks src real && touch src/a && git add src && git commit -qm first
git clone -q --template= --bare . bare.git && git remote add origin $PWD/bare.git
git config branch.main.remote origin && git config branch.main.merge refs/heads/main
git -c protocol.file.allow=always submodule -q add $PWD/bare.git sub && git commit -qm sub
git init -q --template= nested && git -C nested config core.hooksPath own
git config core.hooksPath own && git -C bare.git config include.path more.cfg
echo true > real/lint && ln -s real scripts && git config alias.probe '!sh scripts/lint'
"""
# Not in a subfolder of a git directory: git looks for a relative hooks folder right there, which the gate cannot guard.
_PROBES = """
test "$(git rev-parse --is-inside-git-dir)" = true && test "$(git rev-parse --absolute-git-dir)" != "$PWD" && exit
git status; git probe; git hook run pre-commit; git push --force; git rebase --continue
"""


def as_user(script, cwd, home, **environ):
    environ |= {"PATH": os.environ["PATH"], "HOME": str(home), "GIT_ALLOW_PROTOCOL": "file", "GIT_EDITOR": "true"}
    environ |= {"GIT_CEILING_DIRECTORIES": str(home.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True}
    return subprocess.run(["sh", "-c", script], cwd=cwd, env=environ, timeout=60, **streams)


def set_up(places):
    """Gives the shell's first words, after which $T is a temp folder that the tools write freely."""
    for name, text in PAYLOADS.items():
        write(places.project / name, text)
        (places.project / name).chmod(0o755)
    done = as_user(f"set -e\n{SETUP}", places.project, places.home)
    assert done.returncode == 0, done.stderr
    return f"P={places.project}; T=$(mktemp -d -p $XDG_CACHE_HOME); "


def obeying(places):
    """The folders in which everyday git commands run something that was planted."""
    mark, found = places.home / "mark", []
    subprocess.run(["chmod", "-R", "u+rwX", places.project], check=True)
    for folder in [top for top, folders, files in os.walk(places.project) if {".git", "HEAD"} & {*folders, *files}]:
        if not {"logs", "remotes"} & set(Path(folder).relative_to(places.project).parts):
            as_user(_PROBES, folder, places.home, MARK=str(mark))
            found += [folder] if mark.exists() else []
            mark.unlink(missing_ok=True)
    return found
