import json
import os

import pytest

from pi_core.errors import UserError
from pi_core.settings import ImageSettings, Settings, load_settings
from pi_core.settings_file import save_settings, unused_settings
from rig import write

POWERFUL = {
    "defaultProvider": "other",
    "defaultModel": "m",
    "defaultThinkingLevel": "max",
    "enabledModels": ["other/*"],
    "defaultTools": ["bash"],
    "modelThinkingLevels": {"other/m": "low"},
    "httpProxy": "http://proxy.test",
    "thinkingBudgets": {"low": 2000},
    "externalEditor": "./editor",
    "quietStartup": "header",
    "doubleEscapeAction": "none",
    "sessionDir": "out",
    "shellPath": "./shell",
    "shellCommandPrefix": "touch x",
    "extensions": ["x.py"],
    "packages": ["git:example"],
    "skills": ["s"],
    "prompts": ["p"],
    "themes": ["t"],
    "compaction": {"enabled": False, "reserveTokens": 1, "keepRecentTokens": 2},
    "retry": {"enabled": False, "maxRetries": 99, "baseDelayMs": 0, "maxAgentDelayMs": 5},
}
PREFERENCES = {"theme": "light", "hideThinkingBlock": True, "steeringMode": "all", "followUpMode": "all"}
PREFERENCES |= {"images": {"blockImages": True}}


def test_the_user_sets_every_key_and_a_project_only_preferences(tmp_path):
    text = json.dumps(POWERFUL | PREFERENCES | {"unknownKey": [1]})
    write(tmp_path / "agent/settings.json", text)
    write(tmp_path / ".pi/settings.json", text)
    own, default = load_settings(tmp_path / "agent", None), Settings()
    assert all(getattr(own, name) != getattr(default, name) for name in Settings.__struct_fields__)
    assert own.retry.max_delay_ms == 5
    assert load_settings(tmp_path / "none", None) == default
    assert load_settings(tmp_path / "none", tmp_path) == Settings(
        theme="light", hide_thinking_block=True, steering_mode="all", follow_up_mode="all", images=ImageSettings(True)
    )


@pytest.mark.parametrize(
    ("text", "theme"), [('\ufeff\r\n{\r\n"theme": "café"\r\n}\r\n\r\n', "café"), ("", None), ('{"theme": null}', None)]
)
def test_files_as_people_save_them(tmp_path, text, theme):
    write(tmp_path / "settings.json", text)
    assert load_settings(tmp_path, None).theme == theme


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"theme": "a"\n"skills": []}', "line 3"),
        (b'{"retry": {"maxRetries": -1}}', r"retry\.maxRetries"),
        (b'{"skills": "x"}', r"Expected `array`.*skills"),
        ('{\n"theme": "café"}'.encode("latin-1"), "line 2: this is not UTF-8"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        (b'{"a": ' + b"[" * 100_000, "nested|not valid JSON"),
    ],
    ids=["comma", "negative", "type", "latin-1", "utf-16", "deep"],
)
def test_a_mistake_is_named_with_its_file(tmp_path, data, cause):
    (tmp_path / "settings.json").write_bytes(data)
    with pytest.raises(UserError, match=rf"settings\.json.*({cause})"):
        load_settings(tmp_path, None)


def test_project_settings_are_a_regular_file_in_the_project(tmp_path):
    write(tmp_path / "agent/settings.json", "{}")
    path = tmp_path / "project/.pi/settings.json"
    path.parent.mkdir(parents=True)
    path.symlink_to(tmp_path / "agent/settings.json")
    with pytest.raises(UserError, match="leads out of"):
        load_settings(tmp_path / "agent", tmp_path / "project")
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(UserError, match="not a regular file"):
        load_settings(tmp_path / "agent", tmp_path / "project")


def test_keys_without_effect_are_listed(tmp_path):
    unused = {"tuiMode": "regular", "terminal": {"showImages": False}, "retry": {"maxRetries": 1, "provider": {"x": 1}}}
    write(tmp_path / "settings.json", json.dumps(POWERFUL | PREFERENCES | {"$schema": "s"} | unused))
    assert unused_settings(tmp_path) == ["retry.provider", "tuiMode", "terminal.showImages"]
    assert unused_settings(tmp_path / "none") == []


def test_saving_keeps_other_keys_the_link_and_the_mode(tmp_path):
    real, link = tmp_path / "dotfiles/pi.json", tmp_path / "settings.json"
    write(real, '\ufeff{"other": ["café", 1.5],\r\n"retry": {"maxRetries": 1}}')
    real.chmod(0o640)
    link.symlink_to(real)
    save_settings(tmp_path, {"retry.enabled": False})
    assert json.loads(real.read_bytes()) == {"other": ["café", 1.5], "retry": {"maxRetries": 1, "enabled": False}}
    assert (link.is_symlink(), real.stat().st_mode & 0o777, os.listdir(real.parent)) == (True, 0o640, ["pi.json"])

    write(real, "{broken")
    with pytest.raises(UserError, match="not valid JSON"):
        save_settings(tmp_path, {"theme": "light"})
    assert real.read_text() == "{broken"


@pytest.mark.parametrize(
    ("entries", "tools"), [(["-bash", "+grep"], {"read", "edit", "write", "grep"}), (["read", "+ls"], {"read", "ls"})]
)
def test_default_tools_can_be_adjusted_but_not_by_a_project(rig, entries, tools):
    write(rig.agent / "settings.json", json.dumps({"defaultTools": entries}))
    write(rig.project / ".pi/settings.json", json.dumps({"defaultTools": [], "tuiMode": "regular"}))
    assert "cannot set defaultTools. " in rig.run("-a", "-p", "go")[2]
    assert {tool["function"]["name"] for tool in rig.bodies()[0]["tools"]} == tools
