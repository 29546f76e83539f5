"""The pages' examples run, and their tables say what the code does."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import pytest
from markdown_it import MarkdownIt

from pi_core.events import RULES
from pi_core.frontends.tui.commands import BUILTINS
from pi_core.settings import Settings
from pi_core.tools import inputs
from pi_sandbox import library
from pi_sandbox.cli.options import make_parser
from pi_sandbox.cli.subcommands import SUBCOMMANDS
from pi_sandbox.host.requests.table import REQUESTS
from pi_sandbox.packages.fetch import bundled
from pi_sandbox.testing.agent import ScriptedAgent, scripted_agent
from pi_sandbox.trust import manifest
from pi_sandbox.wire import requests

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
GENERATOR = run_path(str(ROOT / "scripts" / "generate.py"))
MEMBERS = {
    (title, name): function
    for title, kind in GENERATOR["OBJECTS"].items()
    for name, function in GENERATOR["members"](kind).items()
}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name):
    """The language, the file to save it as, and the text."""
    return re.findall(r"(?ms)^```(\w+)\n(?:# file: (\S+)\n)?(.*?)^```$", page(name))


def shell(rig, script):
    env = rig.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{rig.env['PATH']}"}
    # mypy is run on every example at once, in test_types.py.
    command = ["bash", "-ec", f"mypy() {{ :; }}\n{script}"]
    done = subprocess.run(command, cwd=rig.project, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def follow(rig, name, then=""):
    steps = [f"cat > {file} <<'END'\n{text}END\n" if file else text for _, file, text in blocks(name)]
    return shell(rig, "".join(steps) + then)


def links_and_anchors(path):
    tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
    links = [one.attrGet("href") or one.attrGet("src") for token in tokens for one in token.children or ()]
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return list(filter(None, links)), {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_every_link_leads_somewhere():
    pages = {path.resolve(): links_and_anchors(path) for path in [*PAGES, ROOT / "CHANGELOG.md"]}
    local = [(path, link) for path, (links, _) in pages.items() for link in links if "://" not in link]
    broken = []
    for path, link in local:
        name, _, anchor = link.partition("#")
        target = (path.parent / name).resolve() if name else path
        if not target.exists() or (anchor and anchor not in pages[target][1]):
            broken.append(f"{path.name}: {link}")
    assert local and broken == []


def test_every_flag_command_and_setting_is_named():
    text = "".join(path.read_text(encoding="utf-8") for path in PAGES)
    flags = set(re.findall(r"--[a-z-]+", make_parser().format_help())) - {"--help", "--version"}
    patterns = [*flags, *(f"`/{name}" for name in BUILTINS), *(f"(pi-sandbox |`){name}" for name in SUBCOMMANDS)]
    patterns += [f"`{key}" for key in Settings.__struct_encode_fields__]
    assert [pattern for pattern in patterns if not re.search(rf"{pattern}(?![\w-])", text)] == []


def test_the_tutorial(rig):
    output = follow(rig, "tutorial")
    assert re.findall(r"(\d) passed", output) == ["2", "1", "3"]
    assert "read:LICENSE" in output and "I could not change it." in output
    assert re.search(r"trace tool_call +license_guard .*stays as it is", output)


def test_the_other_pages(make_rig):
    assert "2 passed" in follow(make_rig(), "testing", "pytest -q")
    assert follow(make_rig(), "library", "python answering.py").endswith("agent_settled\nIt printed hello.\n")
    assert "net:docs.python.org" in follow(make_rig(), "bundled", "pi-sandbox extensions list")


def test_the_reference_examples(load_extension, tmp_path):
    for _, file, text in blocks("events") + blocks("api"):
        (tmp_path / file).write_text(text)
    agent = load_extension(*tmp_path.glob("*.py"), answers=[["a", "b", "\r"]])
    assert "No --force here" in agent.call("bash", command="echo --force").text
    assert agent.call("count_words", text="a b a", unique=True).text == "2"
    agent.prompt("/tally")
    assert agent.notices == ["Counted 2"] and ":" in agent.ui.status["time"]


@pytest.mark.parametrize(("name", "text"), GENERATOR["generated"]().items(), ids=GENERATOR["generated"]())
def test_generated_files_are_up_to_date(name, text):
    folder = Path(library.__file__).parents[1] if name.startswith("pi_sandbox/") else ROOT
    assert (folder / name).read_text(encoding="utf-8") == text, "Run: python scripts/generate.py"


def test_each_member_names_the_permissions_that_the_host_requires():
    guarded = set()
    for member, function in MEMBERS.items():
        asked = {getattr(requests, name) for name in re.findall(r"requests\.(\w+)\(", inspect.getsource(function))}
        for request in asked & REQUESTS.keys():
            guarded.add(request)
            needs = REQUESTS[request].needs
            named = ["Needs `"] if callable(needs) else [f"`{permission}`" for permission in needs]
            assert all(words in function.__doc__ for words in named), member
    assert guarded >= {requests.Abort, requests.CallModel, requests.CallTool, requests.SendUserMessage}
    assert GENERATOR["NEEDS"].keys() == {name for name, rule in RULES.items() if rule.result}


def test_each_member_is_used_in_the_api_tests():
    tests = "".join((Path(__file__).with_name(name)).read_text() for name in ("test_api.py", "conftest.py"))
    assert [member for member in MEMBERS if not re.search(rf"""[."]{member[1]}\b""", tests)] == []


def test_the_tables_match_the_code():
    for name, path in bundled().items():
        asked = manifest.from_comment(str(path), path.read_bytes()).asks_for(10)
        assert f"| `{name}` | {', '.join(f'`{term}`' for term in asked)} |" in page("bundled")
    for tool, kind, required, optional in re.findall(r"(?m)^\| `(\w+)` \| `(\w+Input)` \|(.*)\|(.*)\|", page("events")):
        keys = getattr(inputs, kind).__required_keys__, getattr(inputs, kind).__optional_keys__
        assert tuple(set(re.findall(r"\w+", cell)) for cell in (required, optional)) == keys, tool
    for name, function, kind in (
        ("library", library.open_agent, library.EmbeddedAgent),
        ("testing", scripted_agent, ScriptedAgent),
    ):
        options = [one.name for one in inspect.signature(function).parameters.values() if one.kind is one.KEYWORD_ONLY]
        public = [member for member in vars(kind) if member[0] != "_"]
        assert [word for word in options + public if not re.search(rf"`(await )?{word}[`(]", page(name))] == []
