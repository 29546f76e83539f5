"""Behaviour recorded from Pi 1.11.0: what reaches the model, the notices, refusals and files.

Each product words its own prompts and errors, so of the system prompt, and of every text in a case with
`marks`, only MARK_* words count. One step differs on purpose: an unknown command is refused, where Pi sends it on.
"""

import json
import re
from pathlib import Path

import pytest

from rig import Rpc, text_of, write

HERE = Path(__file__).parent
CASES = json.loads((HERE / "cases.json").read_text())
EXPECTED = json.loads((HERE / "expected.json").read_text())


def request_lines(headers, body, marks_only):
    lines = [f"header {headers['x-mark']}"] if "x-mark" in headers else []
    if "temperature" in body:
        lines.append(f"temperature {body['temperature']}")
    for message in body["messages"]:
        text = text_of(message)
        if marks_only or message["role"] == "system":
            text = " ".join(re.findall(r"MARK_\w+", text))
        calls = "".join(f" <{call['function']['name']}>" for call in message.get("tool_calls") or [])
        lines.append(f"{message['role']}: {text}{calls}")
    return lines


@pytest.mark.parametrize("language", ["py", pytest.param("ts", marks=pytest.mark.typescript)])
@pytest.mark.parametrize("name", CASES)
def test_matches_pi(make_rig, name, language):
    case = CASES[name]
    rig = make_rig(*case.get("replies", []))
    for key, project in (("extensions", False), ("project_extensions", True)):
        for number, extension in enumerate(case.get(key, [])):
            source = HERE / "extensions" / f"{extension}.{language}"
            rig.extension(f"e{number}_{source.name}", source.read_text(), project=project)
    for place, key in ((rig.project, "files"), (rig.agent, "agent_files")):
        for file, text in case.get(key, {}).items():
            write(place / file, text)
    rpc = Rpc(rig, *case.get("arguments", []), answers=case.get("answers"))
    steps = []
    for step in case["steps"]:
        response = rpc.call({"type": "prompt", "message": step} if isinstance(step, str) else step)
        steps.append("refused" if not response["success"] or (response.get("data") or {}).get("cancelled") else "ok")
    status = rpc.close()
    paths = {file: rig.project / file for file in case.get("check_files", [])}
    assert EXPECTED[name] == {
        "model": [request_lines(headers, json.loads(body), case.get("marks")) for headers, body in rig.model.requests],
        "notices": rpc.notices(),
        "steps": steps,
        "files": {file: path.read_text() if path.exists() else None for file, path in paths.items()},
        "exit": status,
    }
