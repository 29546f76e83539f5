import json
import os

import pytest

from pi_core.errors import UserError
from pi_core.providers import auth_file
from pi_core.providers.auth_file import set_key

pytestmark = pytest.mark.anyio


async def test_all_else_in_the_file_stays_and_so_does_a_link(tmp_path):
    others = {"theirs": {"type": "oauth", "expires": 1767225600000, "note": "é"}}
    real, link = tmp_path / "real.json", tmp_path / "auth.json"
    real.write_text("\ufeff" + json.dumps(others | {"p": {"type": "api_key", "key": "old", "env": {"A": "b"}}}))
    link.symlink_to(real)
    await set_key(link, "p", "new")
    assert json.loads(real.read_text()) == others | {"p": {"type": "api_key", "key": "new", "env": {"A": "b"}}}
    await set_key(link, "p", None)
    await set_key(link, "theirs", None)
    assert json.loads(real.read_text()) == others | {"p": {"type": "api_key", "env": {"A": "b"}}}
    assert link.is_symlink() and sorted(os.listdir(tmp_path)) == ["auth.json", "real.json"]


async def test_a_broken_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "auth.json").write_text('{"p": ')
    with pytest.raises(UserError, match="not valid JSON"):
        await set_key(path, "p", "new")
    assert path.read_text() == '{"p": ' and os.listdir(tmp_path) == ["auth.json"]


async def test_pis_lock_is_respected_until_it_is_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(auth_file, "LOCK_WAIT_SECONDS", 0.01)
    (lock := tmp_path / "auth.json.lock").mkdir()
    with pytest.raises(UserError, match="Another program"):
        await set_key(tmp_path / "auth.json", "p", "new")
    os.utime(lock, (0, 0))
    await set_key(tmp_path / "auth.json", "p", "new")
    assert os.listdir(tmp_path) == ["auth.json"]
