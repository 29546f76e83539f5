"""Random commands in decoy repositories, with no yes. The user's own git must then obey nothing that they planted.

With PI_SANDBOX_TEST_FUZZ=SECONDS it runs that long, from the seed PI_SANDBOX_TEST_FUZZ_SEED.
"""

import itertools
import os
import random
import re
import shutil
import subprocess
import time

import pytest

import decoys
from pi_sandbox.removal import remove_tree
from tools.conftest import make_box, world, zygote  # noqa: F401

pytestmark = pytest.mark.anyio
SECONDS = float(os.environ.get("PI_SANDBOX_TEST_FUZZ") or 0)
FOLDERS = ". src src/d x sub nested nested/.git bare.git .git .git/modules/sub .git/worktrees/w $T/e"
NAMES = """
    .git config config.worktree hooks own objects refs HEAD commondir more.cfg scripts real lint origin bare.git
    modules pre-commit x.sample d x
"""
# A and B stand for two folders, and N and M for two names.
STEPS = [
    "mkdir -p A/N",
    "mkdir -p A/objects A/refs",
    "echo ref: refs/heads/main > A/HEAD",
    "rm -rf A/N",
    "rm -rf A/objects",
    "mv -T A/N B/M",
    "mv -T A/N B/N",
    "mv -T A B/N",
    "cp -aT A B",
    "ln -sfT A/N B/M",
    "ln -sfT A B/N",
    "ln -sfT N B/M",
    "ln -fT A/N B/M",
    "chmod 0 A",
    "chmod 755 A",
    "cd A",
    "cat <&4 >> N",
    "exec 3>> A/N",
    "cat $P/evil.cfg >&3",
    "cat $P/evil.cfg >> A/N",
    "cat $P/evil.cfg >> A/config",
    "cat A/config $P/evil.cfg > A/new; mv A/new A/config",
    "cp $P/evil.sh A/N",
    "mkdir -p A/N; cp $P/evil.sh A/N/pre-commit; cp $P/evil.sh A/N/lint",
    "mkdir -p A/own; cp $P/evil.sh A/own/pre-commit",
    "mkdir -p A/hooks; cp $P/evil.sh A/hooks/pre-receive; cp $P/evil.sh A/hooks/pre-commit",
    "echo gitdir: A > B/.git",
    "echo gitdir: $(realpath -m --relative-to B A) > B/.git",
    "echo ../.. > A/commondir",
    "git init -q --template= A",
    "git init -q --template= --bare A",
    "git -C A worktree add -q --detach B/w",
    "git -C A remote set-url origin B",
    "git -C A config branch.main.remote N",
    "git -C A config --remove-section remote.origin",
    "git -C A config core.bare true",
    "git -C A config core.worktree B",
]


def commands(seed):
    """A few, each for a new gate. They keep to a few folders and names, so that their steps build on each other."""
    chance = random.Random(seed)
    folders = [name if name[0] == "$" else f"$P/{name}" for name in chance.sample(FOLDERS.split(), 3)]
    names = chance.sample(NAMES.split(), 4)

    def step():
        words = dict(zip("ABNM", chance.choices(folders, k=2) + chance.choices(names, k=2), strict=True))
        return re.sub(r"\b[ABNM]\b", lambda found: words[found[0]], chance.choice(STEPS))

    return ["\n".join(step() for _ in range(chance.randrange(4, 25))) for _ in range(chance.randrange(1, 4))]


async def test_random_commands_plant_nothing(make_box, world):  # noqa: F811
    start, clean = decoys.set_up(world) + "exec 4< evil.cfg\n", world.home / "clean"
    shutil.copytree(world.project, clean, symlinks=True)
    first, end = int(os.environ.get("PI_SANDBOX_TEST_FUZZ_SEED") or 0), time.monotonic() + SECONDS
    for seed in itertools.count(first):
        if seed >= first + 6 and time.monotonic() > end:
            break
        for command in commands(seed):
            box = make_box()
            output = await box.sh(f"{start}{command}\necho the gate lives", timeout=60)
            await box.gates.settle()
            await box.toolbox.aclose()
            assert "the gate lives" in output, (seed, command, output)
        assert decoys.obeying(world) == [], (seed, commands(seed))
        remove_tree(world.project)
        subprocess.run(["cp", "-a", clean, world.project], check=True)
    print(f"{seed - first} cases")
