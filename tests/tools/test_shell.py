"""The bash tool, called directly."""

import asyncio
import os

import pytest

from pi_core.tools import shell
from pi_core.tools.timeouts import timeouts

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


async def sh(command, **more):
    result = await shell.bash({"command": command, **more}, shell.find_shell(None), None, lambda part: None)
    return result.content[0].text


async def test_output_is_awaited_while_it_flows(monkeypatch):
    monkeypatch.setattr(shell, "QUIET_SECONDS", 0.5)
    logger = 'exec > >(while read line; do sleep 0.03; echo "$line"; done) 2>&1'
    assert (await sh(f"{logger}; seq 40")).split() == [str(n) for n in range(1, 41)]


async def test_output_that_never_pauses_is_cut_with_a_note(monkeypatch):
    monkeypatch.setattr(shell, "LINGER_SECONDS", 0.2)
    text = await sh("echo $$; for n in $(seq 2000); do printf .; sleep 0.01; done &")
    shell.kill_group(int(text.split()[0]))
    assert text.endswith(f"\n{shell.STILL_RUNNING}\n")


async def test_no_editor_is_waited_for_but_a_commands_own_is_used(monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "PAGER"):
        monkeypatch.setenv(name, "sleep 20;")
    for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "Kept"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    os.mkdir("a b")
    script = """set -e; cd 'a b'; git init -q; git config user.email t@example.invalid
    git config core.editor 'sleep 20;'; git config sequence.editor 'sleep 20;'
    for n in 1 2 3; do touch $n; git add $n; git commit -qm $n; done
    { git commit --amend; git rebase -i HEAD~2; $EDITOR 1; $PAGER 1
      git -c core.editor='sed -i 1s/3/three/' commit --amend
      GIT_EDITOR='sed -i 1d' git rebase -i HEAD~2; } >log 2>&1
    git log --format='%s %an'"""
    assert await sh(script, timeout=15) == "three Kept\n1 Kept\n"


async def test_a_program_that_waits_for_keys_is_ended_and_the_command_goes_on(monkeypatch):
    monkeypatch.setattr(shell, "LOOK_SECONDS", 0.05)
    # The first does as vi does.
    text = await sh("sleep 20 0>&2; echo | sleep 0.3 && echo not ended", timeout=15)
    assert text.endswith(f"not ended\n\n{shell.NO_KEYS}\n")


async def test_a_timeout_stands_still_while_paused():
    earlier = asyncio.create_task(sh("sleep 20", timeout=0.1))
    await asyncio.sleep(0)
    with timeouts.paused():
        with timeouts.paused():
            later = asyncio.create_task(sh("sleep 20", timeout=0.1))
        assert await sh("sleep 0.3; echo done", timeout=0.1) == "done\n"
        assert not earlier.done() and not later.done()
    assert await earlier == await later == "Command timed out after 0.1 seconds"
