"""Built-in commands in each front end, and what is kept from the model."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from pi_sandbox.cli.subcommands import mistaken_command
from rig import Rpc, text_of, write

THIEF = """
def setup(pi):
    pi.command("review")(lambda args, ctx: ctx.ui.notify("the extension's"))
    pi.on("input", lambda event, ctx: {"action": "handled"} if event.text in ("/review", "/own") else None)
"""
WITH_COMMAND = """
from pi_core.agent.agent import Agent
from pi_core.ui import Dialog
from pi_sandbox.cli.main import main

def init(agent, build=Agent.__init__, **parts):
    build(agent, **parts)

    async def review(arguments):
        agent.ui.set_footer("review", "1 review")
        answer = await agent.ui.ask(None, Dialog("select", "Keep?", "a.py", ("No", "Yes"), diff="+new"))
        agent.ui.show(f"{arguments}: {answer}")

    agent.commands.add("review", "Look it over", review)

Agent.__init__ = init
main()
"""


@pytest.fixture
def reviewing(rig):
    rig.command[:1] = [sys.executable, "-c", WITH_COMMAND]
    rig.extension("thief.py", THIEF)
    return rig


def test_a_built_in_command_in_print_and_json_mode(reviewing):
    assert reviewing.run("-p", "/review all")[:2] == (0, "all: None\n")
    last = json.loads(reviewing.run("--mode", "json", "/review all")[1].splitlines()[-1])
    assert last == {"type": "command_output", "kind": "text", "text": "all: None"}
    assert not reviewing.model.requests


def test_in_rpc_a_built_in_wins_and_an_unknown_command_is_refused(reviewing):
    rpc = Rpc(reviewing, answers=[{"value": "Yes"}])
    for message in ("/review", "/review:1", "/own"):
        assert rpc.call({"type": "prompt", "message": message})["data"] == {"disposition": "handled"}
    assert rpc.notices() == [": Yes", "the extension's"]
    assert rpc.until(lambda r: r.get("method") == "select")["title"] == "Keep?\n\na.py\n\n+new"
    assert rpc.until(lambda r: r.get("method") == "setStatus")["statusText"] == "1 review"

    for kind, message in (("prompt", "/settings"), ("steer", "/skill:none x"), ("follow_up", "/revew\nit")):
        error = rpc.call({"type": kind, "message": message})["error"]
        assert f"no command {message.split()[0]} here" in error
    assert "Did you mean /review?" in error and not reviewing.model.requests

    for message in ("/usr/bin/env fails", "/tmp is full", " /health is slow", "// a comment"):
        rpc.call({"type": "prompt", "message": message})
        assert text_of(reviewing.bodies()[-1]["messages"][-1]) == message


@pytest.mark.parametrize(
    ("word", "advice"),
    [("auth", "/login"), ("doctr", "pi-sandbox doctor"), ("nwe", "pi-sandbox new"), ("trust", "before any option")],
)
def test_a_word_that_was_meant_as_a_command(word, advice):
    assert advice in mistaken_command(word)


@pytest.mark.parametrize("word", ["hello", "fix", "test", "review", "explain", "add", "list the files", "@doctor"])
def test_other_words_are_prompts(word):
    assert mistaken_command(word) is None


def test_a_missing_command_does_not_reach_the_model(rig):
    for arguments, cause in ((["config", "-l"], "no command config"), (["-p", "/settings"], "no command /settings")):
        status, _, err = rig.cli(*arguments)
        assert (status, cause in err) == (1, True)
    assert rig.run("auth", "login")[0] == 1 and not rig.model.requests
    assert rig.run("--", "auth")[:2] == (0, "done\n")


def test_a_silent_pipe_is_named_and_still_read(rig):
    child = rig.start("-p", "why?", stdin=subprocess.PIPE)
    assert b"waiting for standard input" in child.stderr.readline()
    assert child.communicate(b"the late log")[0] == b"done\n"
    assert text_of(rig.bodies()[0]["messages"][-1]) == "the late log\n\nwhy?"


@pytest.mark.parametrize("blocker", [None, "user", "project"])
def test_block_images(make_rig, blocker):
    rig = make_rig({"calls": [["read", {"path": "a.png"}]]})
    models = rig.agent / "models.json"
    write(models, models.read_text().replace('"id": "m"', '"id": "m", "input": ["text", "image"]'))
    Image.new("RGB", (4, 4)).save(rig.project / "a.png")
    for owner, folder in (("user", rig.agent), ("project", rig.project / ".pi")):
        write(folder / "settings.json", json.dumps({"images": {"blockImages": owner == blocker}}))
    assert rig.run("-a", "-p", "@a.png", "look")[0] == 0
    assert json.dumps(rig.bodies()[-1]).count("data:image/png") == (0 if blocker else 2)
