"""The settings that an extension finds in its private agent folder."""

import json

from pi_sandbox.host.public_settings import public_settings

PLAIN = {
    "defaultModel": "claude-sonnet-4-5-20250929",
    "theme": "dark",
    "compaction": {"reserveTokens": 16384, "enabled": True},
    "guard": {"deny": ["rm -rf *", "~/.ssh/*"], "mode": None},
}


def test_settings_are_kept_and_secrets_left_out(tmp_path):
    secrets = {
        "apiKey": "CANARY",
        "shellCommandPrefix": "export A=CANARY",
        "httpProxy": "http://CANARY.test",
        "packages": ["npm:plain", "git:https://me:CANARY@example.test/x"],
        "search": {"brave_api_key": "CANARY", "accessToken": "CANARY", "id": "sk-CANARY", "headers": {"a": "CANARY"}},
        "auth": {"a": "CANARY"},
        "APIKey": "CANARY",
        "tokens": ["CANARY"],
    }
    (tmp_path / "settings.json").write_text("\ufeff" + json.dumps(PLAIN | secrets))
    assert public_settings(tmp_path / "settings.json") == PLAIN | {"packages": ["npm:plain"], "search": {}}


def test_with_no_file_there_are_none(tmp_path):
    assert public_settings(tmp_path / "settings.json") == {}


def test_a_guards_list_of_secret_files_is_no_secret(tmp_path):
    guard = {"secretFiles": [".env"], "credential_paths": ["~/.aws"]}
    (path := tmp_path / "settings.json").write_text(json.dumps({"guard": guard | {"secretProfiles": ["decoy"]}}))
    assert public_settings(path) == {"guard": guard}
