from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_core.errors import UserError
from pi_sandbox.trust.manifest import Manifest, from_comment, from_package

SOURCE = """\
#!/usr/bin/env python
# /// script
# requires-python = ">=3.11"
# dependencies = ["regex >=2024,<2100", "a[b]; python_version > '3'"]
#
# [tool.pi]
# permissions = [
#   "steer",  # why
#   "read:café/",
# ]
# timeout = 30
# on_failure = "stop"
# ///
raise SystemExit("never run")
"""
READ = Manifest(("steer", "read:café"), 30, "stop", ("regex >=2024,<2100", "a[b]; python_version > '3'"))


@pytest.mark.parametrize("saved", [SOURCE, SOURCE.replace("\n", " \r\n"), "\ufeff" + SOURCE.partition("\n")[2]])
def test_a_manifest_is_read_however_it_was_saved(saved):
    assert from_comment("x.py", saved.encode()) == READ


def test_typescript_has_the_same_block_or_package_json():
    block = b'// /// script\n// [tool.pi]\n// permissions = ["tools"]\n// ///\nexport default () => {}'
    package = b'\xef\xbb\xbf{"pi": {"extensions": ["a.ts"], "permissions": ["tools"]}}'
    assert from_comment("x.ts", block) == from_package("package.json", package) == Manifest(("tools",))
    with pytest.raises(UserError, match=r"package\.json:3: 'tool' is not a permission"):
        from_package("package.json", b'{"pi": {\n"permissions": [\n"tool"]}}')
    with pytest.raises(UserError, match=r"package\.json:2: not valid JSON"):
        from_package("package.json", b'{"pi":\n{,}}')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"steer"', '"stear"', "8: 'stear' is not a permission"),
        ("timeout = 30", "timeuot = 30", "11: unknown key 'timeuot'"),
        ("timeout = 30", "timeout = nan", "11: tool.pi.timeout"),
        ("timeout = 30", "timeout = ", "11: not valid TOML"),
        (">=3.11", ">=3.99", r"3: this needs Python >=3.99, and pi-sandbox runs on 3\.\d+"),
        (">=3.11", ">=3.8, <3.11", "3: this needs Python"),
        (">=3.11", "3.11", "3: requires-python takes versions"),
        ('"stop"', '"halt"', "12: tool.pi.on_failure"),
        ("# [tool.pi]", "#", "7: unknown key 'permissions'"),
        ("# [tool.pi]", "# [tool.pi-sandbox]", "6: .*tool.pi"),
        ("# ///\n", "", "2: the manifest is not closed"),
        ("# /// script", "#/// script", "2: .*exactly"),
        ("raise", "# /// script\n# ///\nraise", "14: a second manifest"),
        ("timeout = 30", "a = " + "[" * 1500, r"\d+: not valid TOML"),
        ("timeout = 30", "a" + ".a" * 5000 + " = 1", "2: the manifest is too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_manifest_is_reported_with_its_line(old, new, message):
    with pytest.raises(UserError, match=f"^x.py:{message}"):
        from_comment("x.py", SOURCE.replace(old, new).encode())


@pytest.mark.parametrize(
    "requirement",
    ["-e .", "--index-url=x", "./a", "/a", "a @ https://a.test/a.whl", "git+ssh://a.test/a", "a.whl", "a.zip[x]"],
)
def test_a_dependency_is_never_a_url_path_or_option(requirement):
    with pytest.raises(UserError, match=r"x\.py:4: .* is not allowed as a dependency"):
        from_comment("x.py", SOURCE.replace("regex >=2024,<2100", requirement).encode())


@given(st.integers(0, len(SOURCE)), st.integers(0, 20), st.binary(max_size=6))
def test_a_damaged_manifest_never_crashes(start, length, junk):
    source = SOURCE.encode()
    with suppress(UserError):
        assert isinstance(from_comment("x.py", source[:start] + junk + source[start + length :]), Manifest | None)
