from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_core.errors import UserError
from pi_sandbox.limits import Limits
from pi_sandbox.trust import audit, grants, permissions, policy
from pi_sandbox.trust.permissions import Permissions, Refused

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "text",
    [
        *("", "Steer", "steer:x", "read", "read:", "read:src/*", "read: a", "read:a\nb", "read:./~/x", "read:~root"),
        *("net:https://a.test", "net:a*.test", "net:a.test:0", "net:a.test:99999", "net:а.test", "net:u@a.test"),
        *("net:*a.test", "net:*.*.test", "net:*.0.0.1", "secret:KEY@*.a.test", "secret:KEY@*"),
        *("endpoint:a.test", "endpoint:ftp://a.test", "endpoint:https://a.test@b.test/", "endpoint:https://*.test"),
        *("net:[nope]", "net:::1", "env:A-B", "secret:KEY", "secret:KEY@", "secret:@a.test", "timeout:5"),
    ],
)
def test_a_bad_permission_is_refused(text):
    with pytest.raises(UserError, match="is not a permission"):
        Permissions([text])


@given(st.sampled_from([*permissions.TABLE, *grants.OTHER_GRANTS]), st.text("a1.:/~@[]-_ =;*", max_size=12))
def test_a_term_has_one_spelling_and_can_be_described(kind, value):
    with suppress(UserError):
        grant = grants.normalize(f"{kind}:{value}")
        assert grants.normalize(grant) == grant
        assert grants.describe(grant)


def test_a_refusal_names_the_smallest_grant():
    held = Permissions(["bus:a", "run:git", "read:./src/", "write:out"])
    for permission in ("bus:a", "run:git", "read:src/a.py", "read:out/x", "write:out/x"):
        held.require(permission, "This")
    for permission in ("bus:b", "run:/tmp/git", "read:src2", "read:src/../.env", "write:src", "steer"):
        with pytest.raises(Refused) as refusal:
            held.require(permission, "This")
        assert refusal.value.permission == permission
    assert "bus:b" in Permissions(["bus:*"])
    assert [path in Permissions(["read:."]) for path in ("read:a", "read:../a", "read:/a")] == [True, False, False]


def test_hosts_match_by_name_and_port():
    held = Permissions(["net:API.test", "net:[::1]:8080"])
    assert held.allows_host("api.test.", 443, "https") and held.allows_host("api.test", None, "http")
    assert held.allows_host("::1", 8080, "http")
    for address in [("api.test", 8443, "https"), ("x.api.test", 443, "https"), ("api.test", 21, "ftp")]:
        assert not held.allows_host(*address)


def test_a_wildcard_covers_names_and_never_an_address_or_this_machine():
    held = Permissions(["net:*.A.test"])
    assert held.allows_host("x.y.a.test", 443, "https") and "net:*.b.a.test" in held and "net:b.a.test" in held
    assert not any(held.allows_host(host, 443, "https") for host in ("a.test", "xa.test", "a.test.b"))
    assert not held.allows_host("x.a.test", 8443, "https") and "net:*" not in held
    held = Permissions(["net:*"])
    assert held.allows_host("a.test", None, "http") and "net:*.a.test" in held
    assert not any(held.allows_host(host, 80, "http") for host in ("127.0.0.1", "::1", "localhost", "a.localhost"))


def test_a_secret_travels_without_tls_only_to_a_named_port():
    held = Permissions(["secret:A@a.test", "secret:B@localhost:8080"])
    assert held.secrets_for("a.test", 443, "https") == ["A"]
    assert held.secrets_for("a.test", 80, "http") == held.secrets_for("b.test", 443, "https") == []
    assert held.secrets_for("localhost", 8080, "http") == ["B"]


def test_the_docs_match_the_tables():
    page = (DOCS / "permissions.md").read_text()
    for syntax, words in [*permissions.TABLE.values(), *grants.OTHER_GRANTS.values()]:
        before, _, after = words.partition("{}")
        assert any(line.startswith(f"| `{syntax}` | {before}") and after in line for line in page.splitlines()), syntax
    assert permissions.FREE_POWERS in " ".join(page.split())
    page = (DOCS / "policy.md").read_text()
    rows = [row for name in ("failures.md", "jail.md") for row in (DOCS / name).read_text().splitlines()]
    for name in Limits.__struct_fields__:
        assert any(f"| `{name}` |" in row and f" {getattr(Limits(), name):,} " in row for row in rows), name
    assert all(f"`{name}`" in page for name in [*policy.Rules.__struct_fields__, *audit.KINDS])


def test_the_policy_in_the_docs_is_valid(world):
    world.policy((DOCS / "policy.md").read_text().split("```toml\n")[1].split("```")[0])
    assert policy.load_policy().limits.memory_mb == 256
