"""The settings that an extension finds in its private agent folder."""

import json

from pi_sandbox.host.public_settings import public_settings
from pi_sandbox.wire.calls import WITHHELD

PLAIN = {
    "defaultModel": "claude-sonnet-4-5-20250929",
    "theme": "dark",
    "compaction": {"reserveTokens": 16384, "enabled": True},
    "guard": {"deny": ["rm -rf *", "~/.ssh/*"], "mode": None},
}


def test_settings_are_kept_and_secrets_left_out(tmp_path):
    secrets = {
        "apiKey": "CANARY1",
        "shellCommandPrefix": "export A=CANARY",
        "httpProxy": "http://CANARY.test",
        "packages": ["npm:plain", "git:https://me:CANARY@example.test/x"],
        "search": {"brave_api_key": "CANARY1", "accessToken": "CANARY1", "id": "sk-CANARY", "headers": {"a": "CANARY"}},
        "auth": {"a": "CANARY"},
        "APIKey": "CANARY1",
        "tokens": ["CANARY"],
    }
    (tmp_path / "settings.json").write_text("\ufeff" + json.dumps(PLAIN | secrets))
    withheld = [["search", "id"], ["search", "headers"], ["auth"], ["tokens"]]
    expected = PLAIN | {"packages": ["npm:plain"], "search": {}, WITHHELD: withheld}
    assert public_settings(tmp_path / "settings.json") == expected


def test_a_grant_gives_what_may_be_a_rule_but_no_key(tmp_path):
    rules = {"tokenPatterns": ["ghp_[a-z]{36}"], "deny": ["rm", "curl -H Authorization:*"], "tools": {"env": "deny"}}
    keys = {"apiKey": "CANARY1", "note": "the provider's"}
    (path := tmp_path / "settings.json").write_text(json.dumps({"guard": rules | keys, "httpProxy": "CANARY"}))
    withheld = [["guard", "tokenPatterns"], ["guard", "deny"], ["guard", "tools", "env"]]
    assert public_settings(path, [], ["provider's"]) == {"guard": {"deny": ["rm"], "tools": {}}, WITHHELD: withheld}
    assert public_settings(path, ["guard", "httpProxy"], ["provider's"]) == {"guard": rules}


def test_with_no_file_there_are_none(tmp_path):
    assert public_settings(tmp_path / "settings.json") == {}


def test_a_guards_list_of_secret_files_is_no_secret(tmp_path):
    guard = {"secretFiles": [".env"], "credential_paths": ["~/.aws"]}
    (path := tmp_path / "settings.json").write_text(json.dumps({"guard": guard | {"secretProfiles": ["decoy"]}}))
    assert public_settings(path) == {"guard": guard, WITHHELD: [["guard", "secretProfiles"]]}
