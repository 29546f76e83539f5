"""Runs a published Pi package as a user would: installed by Pi, in the terminal, with each question answered."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from rig import write
from typescript.trial import DOCS

STORE = os.environ.get("PI_SANDBOX_TEST_PACKAGES")
# From the table in docs/typescript.md: each package's version, and the permissions that it is asked about.
TABLE = {
    name: (version, re.findall(r"`([^`]+)`", asked))
    for name, version, asked in re.findall(r"^\| `(\S+)` (\d\S+) \|[^|]*\|([^|]*)\|", DOCS, re.MULTILINE)
}
DOWN = "\x1b[B"


def installed(name):
    """Its node_modules, downloaded on first use. Its code runs only in the jail."""
    version = TABLE[name][0]
    folder = Path(STORE, f"{name}@{version}".replace("/", "+"))
    if not (folder / "node_modules/.package-lock.json").exists():
        write(folder / "package.json", "{}")
        options = ["--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, f"{name}@{version}"], cwd=folder, check=True)
    return folder / "node_modules"


class Published:
    def __init__(self, make_rig, open_tty):
        self._make_rig, self._open_tty = make_rig, open_tty
        self.asked = []

    def __call__(self, name, *replies):
        self.name, self.rig = name, self._make_rig(*replies)
        shutil.copytree(installed(name), self.rig.agent / "npm/node_modules", symlinks=True)
        write(self.rig.agent / "settings.json", json.dumps({"packages": [f"npm:{name}"]}))
        return self

    def start(self):
        self.tty = self._open_tty(self.rig, columns=200, rows=60)
        self.tty.see("Load these extensions?", "esc c")
        self.tty.press(DOWN * (2 if "free powers only" in self.tty.visible else 1) + "\r")
        return self.see("Extensions: ").idle()

    def see(self, *texts):
        self.until(lambda: all(text in self.tty.text for text in texts))
        return self

    def idle(self):
        self.until(lambda: "esc to stop" not in self.tty.visible and "restarting" not in self.tty.visible)
        return self

    def enter(self, line):
        self.tty.type(line)
        return self

    def results(self):
        """Of one run."""
        self.enter("go").see("\n done").idle()
        return self.rig.tool_results()

    def until(self, condition):
        def answered():
            while "pi-sandbox asks" in self.tty.visible and "Load these" not in self.tty.visible:
                self._answer()
            return condition()

        self.tty.until(answered)

    def _answer(self):
        """Always, but never for a host that is not the test's own."""
        self.tty.see("esc c")
        permission = re.search(r"needs the permission\s+(\S+)\.$", self.tty.visible, re.MULTILINE)[1]
        permission = re.sub(r"127\.0\.0\.1:\d+", "HOST", permission)
        is_outside = permission.startswith(("net:", "endpoint:")) and "HOST" not in permission
        self.asked.append("net:ELSEWHERE" if is_outside else permission)
        before = self.tty.visible.partition("pi-sandbox asks")[2]
        self.tty.press(DOWN * (0 if is_outside else 3 if "Once" in before else 2) + "\r")
        self.tty.until(lambda: self.tty.visible.partition("pi-sandbox asks")[2][:600] != before[:600])
