"""Installs one of Pi's examples as the user's own extension, with the grants that docs/typescript.md gives it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import Rpc, text_of, write
from typescript.support import errors

ROOT = Path(__file__).parents[2]
# Where install_pi.sh puts them.
MODULES = ROOT / "build/pi/node_modules"
EXAMPLES = MODULES / "@earendil-works/pi-coding-agent/examples/extensions"
MARKS = [
    pytest.mark.typescript,
    pytest.mark.examples,
    pytest.mark.skipif(not EXAMPLES.is_dir(), reason="run tests/typescript/install_pi.sh"),
]
DOCS = (ROOT / "docs" / "typescript.md").read_text()
TABLE = {
    name: row
    for names, *row in re.findall(r"^\| (`[a-z`, -]+`) \| (yes|partly|no) \|(.*)\|$", DOCS, re.MULTILINE)
    for name in re.findall(r"[a-z-]+", names)
}


class Trial:
    def __init__(self, name, make_rig, open_tty):
        self._name, self._make_rig, self._open_tty = name, make_rig, open_tty

    def __call__(self, *replies):
        self.rig = rig = self._make_rig(*replies)
        self.project, self.folder = rig.project, rig.agent / "extensions" / self._name
        self.folder.parent.mkdir()
        if (EXAMPLES / self._name).is_dir():
            shutil.copytree(EXAMPLES / self._name, self.folder)
        else:
            shutil.copy(EXAMPLES / f"{self._name}.ts", self.folder.parent)
        grants = ",".join(re.findall(r"`((?:run|read|write|env):[^`]+)`", TABLE[self._name][1]))
        self._arguments = ["--grant", f"{self._name}={grants}"] if grants else []
        return self

    def rpc(self, *arguments, answers=()):
        self.client = Rpc(self.rig, *self._arguments, *arguments, answers=list(answers))
        self.client.call({"type": "get_state"})
        return self

    def tty(self, *arguments):
        return self._open_tty(self.rig, *self._arguments, *arguments, columns=110, rows=50)

    def run(self, *arguments):
        return self.rig.run(*self._arguments, *arguments)

    def say(self, *messages):
        for message in messages:
            assert self.send("prompt", message=message) is not None
        return self

    def send(self, kind, **fields):
        response = self.client.call({"type": kind, **fields})
        assert response["success"], response
        assert not (failures := errors(self.client)), failures
        return response.get("data") or {}

    def shown(self, text):
        """Waits for a request to the user's interface that holds the text."""
        return self.client.until(
            lambda r: r["type"] == "extension_ui_request" and text in json.dumps(r, ensure_ascii=False)
        )

    def settled(self):
        self.client.until(lambda record: record["type"] == "agent_settled")
        return self

    def read_by_model(self):
        return "\n".join(text_of(message) for message in self.rig.bodies()[-1]["messages"])

    def offered(self):
        return [tool["function"]["name"] for tool in self.rig.bodies()[-1]["tools"]]

    def add_model(self, provider, model):
        path = self.rig.agent / "models.json"
        config = json.loads(path.read_text())
        config["providers"][provider] = config["providers"]["scripted"] | {"models": [{"id": model}]}
        write(path, json.dumps(config))
        return self

    def stand_in(self, name, script):
        """For a program that would need a service outside."""
        write(program := self.rig.root / "programs/bin" / name, f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        self.rig.env["PATH"] = f"{program.parent}:{self.rig.env['PATH']}"
        return self

    def reaching(self, server):
        """For an example whose hosts are written in its code: an entry before it sends each request to `server`."""
        write(self.folder / "package.json", '{"pi": {"extensions": ["detour.ts", "index.ts"]}}')
        detour = f'(url, init) => direct(String(url).replace(/^https:..[^/]+/, "{server.url}"), init)'
        write(
            self.folder / "detour.ts", f"const direct = fetch; globalThis.fetch = {detour}; export default () => {{}};"
        )
        self._arguments += ["--grant", f"{self._name}=net:{server.address}"]
        return self

    def compactable(self):
        write(self.rig.agent / "settings.json", '{"compaction": {"keepRecentTokens": 1}}')
        return self

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.project, env=self.rig.env, capture_output=True, check=True)
        return done.stdout.decode()

    def repository(self, *, dirty):
        write(self.project / "a.txt", "one\n")
        self.git("init", "-b", "trunk")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")
        self.git("add", "a.txt")
        self.git("commit", "-m", "first")
        if dirty:
            write(self.project / "a.txt", "two\n")
        return self
