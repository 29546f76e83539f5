"""Times installs and file churn behind the gate, journal on, beside the same command with no sandbox.

    python benchmarks/gate.py [--runs 5] [pip npm copy remove]

The packages are downloaded once, outside the agent. Each figure is the time that the command itself takes, in
alternation, with a new project each time.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from common import COMMAND, Rig, write

STORE = Path.home() / ".cache" / "pi-sandbox-benchmarks" / "gate"
WHEELS = ["rich", "httpx", "pillow", "prompt_toolkit", "pytest"]
MODULES = ["eslint", "typescript", "express", "lodash"]
COMMANDS = {
    "pip": f".venv/bin/python {{pip}} install -q --no-index --no-cache-dir --find-links wheels {' '.join(WHEELS)}",
    "npm": "npm ci --offline --silent --ignore-scripts --no-audit --no-update-notifier --cache npm-cache",
    "copy": "cp -r tree copy && rm -r copy",
    "parallel": "for n in 1 2 3 4; do (cp -r tree copy$n && rm -r copy$n) & done; wait",
    "remove": "rm -r tree",
}


def download() -> None:
    if not (STORE / "npm" / "package-lock.json").exists():
        pip = [sys.executable, "-m", "pip", "download", "-q", "--dest", STORE / "pip" / "wheels"]
        subprocess.run([*pip, "pip", *WHEELS], check=True)
        write(STORE / "npm" / "package.json", "{}")
        npm = ["npm", "install", "--silent", "--ignore-scripts", "--cache", "npm-cache"]
        subprocess.run([*npm, *MODULES], cwd=STORE / "npm", check=True)
        shutil.rmtree(STORE / "npm" / "node_modules")
        registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True)
        write(STORE / "npm" / ".npmrc", f"registry={registry}")


def seconds(name: str, access: str, namespaces: bool) -> float:
    pip = f"wheels/{next((STORE / 'pip/wheels').glob('pip-*')).name}/pip"
    command = f"TIMEFORMAT=%R; time ({COMMANDS[name].format(pip=pip)})"
    with Rig(COMMAND, [{"calls": [["bash", {"command": command}]]}]) as rig:
        rig.env["PI_SANDBOX_NO_NAMESPACES"] = str(int(not namespaces))
        if name in ("pip", "npm"):
            shutil.copytree(STORE / name, rig.project, dirs_exist_ok=True)
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.project / ".venv"], check=True)
        else:
            for number in range(10_000):
                write(rig.project / "tree" / f"d{number // 50}" / f"f{number}.py", "#" * 3000)
        rig.run("--tool-access", access, "-p", "go", timeout=300)
        return float(rig.tool_results()[0].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--no-namespaces", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    download()
    for name in options.names or COMMANDS:
        levels = ("full", "workspace")
        pairs = [[seconds(name, level, not options.no_namespaces) for level in levels] for _ in range(options.runs)]
        bare, gated = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(behind / without for without, behind in pairs)
        print(f"{name:8} bare {bare:6.2f} s   gate {gated:6.2f} s   {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    main()
