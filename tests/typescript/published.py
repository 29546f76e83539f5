"""Runs a published Pi package as a user would: installed by npm name, in the terminal, with each question answered."""

import json
import os
import re
import subprocess
import tarfile
from pathlib import Path

from registry import Registry
from rig import write
from typescript.trial import DOCS

STORE = os.environ.get("PI_SANDBOX_TEST_PACKAGES")
# From the table in docs/typescript.md: each package's version, and the permissions that it is asked about.
TABLE = {
    name: (version, re.findall(r"`([^`]+)`", asked))
    for name, version, asked in re.findall(r"^\| `(\S+)` (\d\S+) \|([^|]*)\|", DOCS, re.MULTILINE)
}
DOWN = "\x1b[B"
# They would fetch from outside.
REFUSED = ("net:ELSEWHERE", "run:npx", "run:npm")


def downloaded(name):
    """The manifest and archive of the package and of each dependency. Their code runs only in the jail."""
    version = TABLE[name][0]
    folder = Path(STORE, f"{name}@{version}".replace("/", "+"))
    if not (lock := folder / "node_modules/.package-lock.json").exists():
        write(folder / "package.json", "{}")
        options = ["--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, f"{name}@{version}"], cwd=folder, check=True)
    for path in json.loads(lock.read_text())["packages"]:
        if not (archive := folder / f"{path.replace('/', '+')}.tgz").exists():
            with tarfile.open(unfinished := archive.with_suffix(".part"), "w:gz", compresslevel=1) as tar:
                tar.add(
                    folder / path, "package", filter=lambda one: None if one.name == "package/node_modules" else one
                )
            unfinished.rename(archive)
        yield json.loads((folder / path / "package.json").read_text()), archive.read_bytes()


class Published:
    def __init__(self, make_rig, open_tty):
        self._make_rig, self._open_tty = make_rig, open_tty
        self.asked = []

    def __call__(self, name, *replies):
        self.name, self.rig = name, self._make_rig(*replies)
        with Registry() as registry:
            for manifest, archive in downloaded(name):
                registry.offer(manifest, archive)
            write(self.rig.home / ".npmrc", f"registry={registry.url}\n")
            code, _, err = self.rig.cli("install", f"npm:{name}", "--yes", timeout=600)
        assert code == 0, err
        return self

    def start(self):
        self.tty = self._open_tty(self.rig, columns=200, rows=60, wait=False)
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
            while "pi-sandbox asks" in self.tty.visible:
                self._answer()
            return condition()

        self.tty.until(answered)

    def _answer(self):
        """Always, but never for a host that is not the test's own."""
        self.tty.see("esc c")
        permission = re.search(r"needs\s+the\s+permission\s+(\S+:\.$|\S+(?=\.$))", self.tty.visible, re.MULTILINE)[1]
        permission = re.sub(r"^net:.*", lambda host: "net:HOST" if "127.0.0.1" in host[0] else REFUSED[0], permission)
        # What a program needs of this machine, such as a version manager's files, differs from one to the next.
        self.asked += [permission] * (not permission.startswith("read:/"))
        before = self.tty.visible.partition("pi-sandbox asks")[2]
        self.tty.press(DOWN * (0 if permission in REFUSED else 3 if "Once" in before else 2) + "\r")
        self.tty.until(lambda: self.tty.visible.partition("pi-sandbox asks")[2][:600] != before[:600])
