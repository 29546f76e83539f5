"""The file tools' results, called directly. The other files go through the tool server."""

import base64
import io
import os
import random
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from pi_core.tool import ToolError
from pi_core.tools.arguments import prepare
from pi_core.tools.edit import edit, write
from pi_core.tools.find import find
from pi_core.tools.grep import grep
from pi_core.tools.ls import ls
from pi_core.tools.output import Output, adopt_saved, remove_saved
from pi_core.tools.read import read
from pi_core.tools.ripgrep import find_program
from pi_core.tools.runner import FileTools
from pi_core.tools.truncation import MAX_BYTES


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "no-config"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def put(path, data=""):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


def held(path):
    with open(path, "rb") as file:
        return file.read()


def text(tool, **arguments):
    return tool(arguments).content[0].text


def change(old, new):
    return edit({"path": "f", "edits": [{"oldText": old, "newText": new}]})


ONE = {"oldText": "a", "newText": "b"}


@pytest.mark.parametrize(
    ("tool", "sent", "prepared"),
    [
        ("read", {"path": "@src/../.env", "offset": "3", "limit": None, "x": 1}, {"path": ".env", "offset": 3}),
        ("read", {"path": "~/a", "limit": 2.0}, {"path": "/home/u/a", "limit": 2}),
        ("read", {"path": "file:///a%20b"}, {"path": "/a b"}),
        ("read", {"path": "//etc//x"}, {"path": "/etc/x"}),
        ("read", {"path": "./@types/x"}, {"path": "./@types/x"}),
        ("read", {"path": "./~/x"}, {"path": "./~/x"}),
        ("edit", {"path": "f", **ONE}, {"path": "f", "edits": [ONE]}),
        ("edit", {"path": "f", "edits": ONE}, {"path": "f", "edits": [ONE]}),
        ("edit", {"path": "f", "edits": '[{"oldText":"a","newText":"b"}]', **ONE}, {"path": "f", "edits": [ONE, ONE]}),
        ("grep", {"pattern": "a", "literal": "true"}, {"pattern": "a", "literal": True}),
        ("bash", {"command": "x", "timeout": "1.5"}, {"command": "x", "timeout": 1.5}),
    ],
)
def test_a_guard_sees_one_form_of_the_arguments(tool, sent, prepared):
    assert prepare(tool, sent, "/home/u") == prepared
    assert prepare(tool, prepared, "/home/u") == prepared


@pytest.mark.parametrize(
    ("tool", "sent", "named"),
    [
        ("read", {}, "path"),
        ("read", {"path": "a\0"}, "path"),
        ("read", {"path": "a", "offset": -1}, "offset"),
        ("edit", {"path": "f", "edits": []}, "edits"),
        ("edit", {"path": "f", "oldText": "a"}, "newText"),
        ("bash", {"command": ["ls"]}, "command"),
        ("bash", {"command": "x", "timeout": "nan"}, "timeout"),
    ],
)
def test_bad_arguments_are_named(tool, sent, named):
    with pytest.raises(ToolError, match=named):
        prepare(tool, sent, "/home/u")


@given(st.text("ab\né\r\u2028", max_size=30), st.integers(1, 6), st.none() | st.integers(1, 6))
def test_read_selects_lines(content, offset, limit):
    put("f", content)
    lines = content.split("\n")
    arguments = {"path": "f", "offset": offset} | ({"limit": limit} if limit else {})
    if offset > len(lines):
        with pytest.raises(ToolError, match=rf"\({len(lines)} lines total"):
            read(arguments)
        return
    end = offset - 1 + (limit or len(lines))
    more = f"\n\n[{len(lines) - end} more lines in file. Use offset={end + 1} to continue.]" if end < len(lines) else ""
    assert text(read, **arguments) == "\n".join(lines[offset - 1 : end]) + more


def test_read_stops_at_2000_lines_or_50_kb():
    put("f", "x\n" * 2000)
    assert text(read, path="f") == "x\n" * 2000
    put("f", "x\n" * 2500)
    assert text(read, path="f") == "x\n" * 2000 + "\n[Showing lines 1-2000 of 2501. Use offset=2001 to continue.]"
    put("f", ("é" * 500 + "\n") * 100)
    result = read({"path": "f", "offset": 2})
    assert result.content[0].text.endswith(
        "é\n\n[Showing lines 2-52 of 101 (50.0KB limit). Use offset=53 to continue.]"
    )
    assert result.details["truncation"]["totalLines"] == 99


def test_a_huge_line_is_never_held_in_memory():
    with open("f", "wb") as file:
        file.write(b"x" * 8000)
        file.seek(100 << 20)
        file.write(b"\nlast")
    tracemalloc.start()
    first, second = text(read, path="f"), text(read, path="f", offset=2, limit=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.startswith("[Line 1 is 100.0MB") and second == "last"
    assert peak < 2 << 20


@pytest.mark.parametrize("tool", [read, edit, write, grep])
def test_a_fifo_is_refused_at_once(tool):
    os.mkfifo("f")
    with pytest.raises(ToolError, match="not a regular file"):
        tool({"path": "f", "edits": [ONE], "content": "", "pattern": "a"})


def test_images_pass_unchanged_or_are_scaled():
    Image.new("RGB", (20, 10), "red").save("small.png")
    Image.new("RGBA", (4000, 100), "red").save("wide.png")
    Image.new("P", (5, 5)).save("old.bmp")
    assert base64.b64decode(read({"path": "small.png"}).content[1].data) == held("small.png")
    note, image = read({"path": "wide.png"}).content
    assert "original 4000x100, displayed at 2000x50" in note.text
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (2000, 50)
    assert read({"path": "old.bmp"}).content[1].mime_type == "image/png"
    put("torn.png", held("wide.png")[:200])
    with pytest.raises(ToolError, match="damaged"):
        read({"path": "torn.png"})
    put("notes", "BMW is a word")
    assert text(read, path="notes") == "BMW is a word"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc\nd\r", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\nd\r"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        ("“x”  \nit’s — “y”".encode(), '"x"\nit\'s', "z", "z — “y”".encode()),
        ("cafe\u0301!".encode(), "café", "tea", b"tea!"),
    ],
)
def test_an_edit_changes_no_byte_outside_its_span(before, old, new, after):
    put("f", before)
    change(old, new)
    assert held("f") == after


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("one", "1"), ("absent", "")], r"find edits\[1\]"),
        ([("aa", "b")], "more than once"),
        ([("one t", ""), ("two", "")], "overlap"),
        ([("", "x")], "empty"),
        ([("one", "one")], "No changes"),
        ([("caf\ufffd", "caf\ufffd!")], "not UTF-8"),
    ],
)
def test_a_refused_edit_changes_nothing(edits, message):
    put("f", before := b"one two aaa caf\xe9")
    with pytest.raises(ToolError, match=message):
        edit({"path": "f", "edits": [{"oldText": old, "newText": new} for old, new in edits]})
    assert held("f") == before


def test_an_edit_shows_its_diff():
    put("f", "".join(f"line{n}.\n" for n in range(1, 21)))
    details = change("line10.", "ten\nmore").details
    around = [f" {n:2} line{n}." for n in (6, 7, 8, 9, 11, 12, 13, 14)]
    assert details["diff"].split("\n") == [
        "    ...",
        *around[:4],
        "-10 line10.",
        "+10 ten",
        "+11 more",
        *around[4:],
        "    ...",
    ]
    assert details["firstChangedLine"] == 10


@given(st.dictionaries(st.integers(0, 39), st.text("xy\n", max_size=5), min_size=1, max_size=4), st.booleans())
def test_git_can_apply_an_edits_patch(changes, last_line_end):
    pieces = [f"<{n}>\n" for n in range(39)] + ["<39>" + "\n" * last_line_end]
    put("f", "".join(pieces))
    patch = edit({"path": "f", "edits": [{"oldText": pieces[n], "newText": new} for n, new in changes.items()]})
    edited = held("f")
    assert edited.decode() == "".join(changes.get(n, piece) for n, piece in enumerate(pieces))
    put("f", "".join(pieces))
    subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=patch.details["patch"].encode(), check=True)
    assert held("f") == edited


def test_a_write_keeps_the_mode_and_links():
    put("real", "old")
    os.chmod("real", 0o751)
    os.symlink("real", "soft")
    write({"path": "soft", "content": "new"})
    assert (held("real"), os.stat("real").st_mode & 0o777, os.path.islink("soft")) == (b"new", 0o751, True)
    os.link("real", "hard")
    write({"path": "hard", "content": "1"})
    assert held("real") == b"1"


def test_output_keeps_its_end_and_saves_the_whole():
    output, whole = Output(), "".join(f"é{n}\n" for n in range(3000)).encode()
    for start in range(0, len(whole), 7):
        output.add(whole[start : start + 7])
    output.close()
    result = output.result()
    assert result.content[0].text.startswith("é1000\n")
    assert result.content[0].text.endswith(f"é2999\n\n[Showing lines 1001-3000 of 3000. Full output: {output.path}]")
    assert held(result.details["fullOutputPath"]) == whole


def test_output_of_one_long_line_is_cut_between_characters(monkeypatch):
    monkeypatch.setattr("pi_core.tools.output.MAX_SAVED_BYTES", 100_000)
    output = Output()
    for _ in range(10):
        output.add("€".encode() * 20_000)
    output.close()
    assert output.shown().content == "€" * (MAX_BYTES // 3)
    assert "First 117.2KB of output" in output.result().content[0].text


def saved(size):
    output = Output()
    output.add(b"x" * size)
    output.close()
    return output.path


def test_saved_output_is_bounded_and_removed(monkeypatch):
    monkeypatch.setattr("pi_core.tools.output.MAX_SAVED_BYTES", 150_000)
    remove_saved()
    others = {"pi-sandbox-output-abandoned.log": 1, "pi-sandbox-output-in-use.log": None, "unrelated.log": 1}
    for name, changed in others.items():
        put(name)
        os.utime(name, changed and (changed, changed))
    paths = [saved(60_000) for _ in range(3)]
    assert [os.path.exists(path) for path in paths] == [False, True, True]
    remove_saved()
    assert sorted(os.listdir()) == ["pi-sandbox-output-in-use.log", "unrelated.log"]
    for name in others:
        adopt_saved({"fullOutputPath": os.path.abspath(name)})
    remove_saved()
    assert os.listdir() == ["unrelated.log"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("\ufeffa = 1\r\n".encode("utf-16-le"), "is UTF-16 text"),
        ("\ufeffa = 1\r\n".encode("utf-16-be"), "is UTF-16 text"),
        ("\ufeffa = 1\r\n".encode("utf-32-le"), "is UTF-32 text"),
        ("a = 1\r\n".encode("utf-16-le"), "without a byte order mark"),
        (b"PK\3\4\24\0a", "binary"),
    ],
)
@pytest.mark.parametrize("tool", [read, edit, write])
def test_what_is_not_utf8_text_is_named_and_left_alone(tool, data, cause):
    put("f", data)
    with pytest.raises(ToolError, match=cause):
        tool({"path": "f", "edits": [ONE], "content": "b"})
    assert held("f") == data


def test_noise_is_not_read_but_a_few_stray_bytes_are():
    put("f", b"%PDF-1.7\n" + random.Random(1).randbytes(9000).replace(b"\0", b""))
    with pytest.raises(ToolError, match="binary"):
        read({"path": "f"})
    put("f", "un café\n".encode("latin-1"))
    assert text(read, path="f") == "un caf\ufffd\n"


@pytest.mark.parametrize("tool", [edit, write])
def test_two_encodings_are_never_mixed(tool):
    put("f", before := b"x\nthe caf\xe9")
    with pytest.raises(ToolError, match=r"not UTF-8 \(see line 2"):
        tool({"path": "f", "edits": [{"oldText": "the", "newText": "thé"}], "content": "caf\ufffd"})
    assert held("f") == before
    put("f", "x\nthe café")
    tool({"path": "f", "edits": [{"oldText": "the", "newText": "thé"}], "content": "x\nthé café"})
    assert held("f").decode() == "x\nthé café"


@pytest.mark.parametrize("tool", ["read", "edit", "write"])
def test_a_lookalike_name_leads_to_the_real_one(tool):
    put("cafe\u0301/it\u2019s 1\u202fPM", "a")
    with pytest.raises(ToolError, match=re.escape(r'"cafe\u0301/it\u2019s 1\u202fPM"')):
        FileTools().run(tool, {"path": "caf\xe9/it's 1 PM", "edits": [ONE], "content": ""})
    assert os.listdir() == ["cafe\u0301"]
    with pytest.raises(ToolError, match=r"^cafe: No such file or directory$"):
        FileTools().run("read", {"path": "cafe"})


def test_ls():
    assert text(ls) == "(empty directory)"
    for name in ("b", "A/x", ".hidden"):
        put(name)
    assert text(ls) == ".hidden\nA/\nb"
    assert text(ls, limit=1) == ".hidden\n\n[1 entries limit reached. Use limit=2 for more]"


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/B.PY src/deep/c.py"),
        ("B*", "src/B.PY"),
        ("./src/*", "src/B.PY src/deep/ src/empty/"),
        ("src/**/*.{py,md}", "src/B.PY src/deep/c.py src/deep/d.md"),
        ("deep", "src/deep/"),
        ("l*", "src/deep/loop"),
        ("empty", "src/empty/"),
        ("**/*d*", "src/deep/ src/deep/d.md"),
        ("{here}/*.py", "a.py"),
    ],
)
def test_find(pattern, found):
    for name in ("a.py", "src/B.PY", "src/deep/c.py", "src/deep/d.md", ".git/x.py", "build/d.py"):
        put(name)
    put(".gitignore", "build")
    os.mkdir("src/empty")
    os.symlink(".", "src/deep/loop")
    assert text(find, pattern=pattern.replace("{here}", os.getcwd())).split() == found.split()


RULE_TEXT = r"* a b/ /a *.x !*.x !a !b/ !*/ a/* a/** **/b a/**/c.x !a/b !c.x ?.y [ab] [z-a] \#a #a **"
RULES = RULE_TEXT.split()
FILES = ("c.x", "#a", "a/c.x", "a/d.y", "a/b/c.x", "a/b/a", "b/a/d.y", "b/b")


@settings(max_examples=40)
@given(st.lists(st.sampled_from(RULES), max_size=4), st.lists(st.sampled_from(RULES), max_size=2), st.booleans())
@example(["a/**", "!c.x"], [], False)
def test_what_is_skipped_is_what_git_ignores(outer, inner, from_windows):
    if not os.path.exists(".git"):
        subprocess.run(["git", "init", "-q"], check=True)
    for name in FILES:
        put(name, "text")
    put(".gitignore", "\ufeff" + "\r\n".join(outer) + "\r\n" if from_windows else " \n".join(outer))
    put("a/.gitignore", "\n".join(inner))
    listed = subprocess.run(["git", "ls-files", "-o", "--exclude-standard"], capture_output=True, text=True).stdout
    found = text(grep, pattern="text").replace("No matches found", "").replace(":1: text", "")
    assert sorted(found.split()) == sorted(set(listed.split()).intersection(FILES))


def test_grep_options():
    put(".git/HEAD")
    put(".gitignore", "*.log")
    put("src/a.py", b"\xef\xbb\xbfone(\r\nTwo\r\ncaf\xe9 two\r\n" + b"w" * 600)
    put("src/a.log", "two")
    put("src/b.bin", b"two\0")
    assert text(grep, pattern="two$", path="src", ignoreCase=True) == "a.py:2: Two\na.py:3: caf\ufffd two"
    assert text(grep, pattern="^[[:lower:]]+\\($", glob="*.py") == "src/a.py:1: one("
    assert text(grep, pattern="one(", literal=True, glob="!src") == "No matches found"
    assert text(grep, pattern="ww").startswith(f"src/a.py:4: {'w' * 500}... [truncated]\n\n[Some lines")
    with pytest.raises(ToolError, match="set literal"):
        grep({"pattern": "one("})


@pytest.mark.parametrize("glob", ["*.js", "**/*", "src/**", "src/**/*.{js,ts}", "{src/*.js,x}", "!*.md"])
def test_a_glob_brings_back_nothing_that_git_ignores(glob):
    put(".gitignore", "modules\n*.min.js")
    for name in ("src/a.js", "src/a.min.js", "src/modules/b.js"):
        put(name, "text")
    assert text(grep, pattern="text", glob=glob) == "src/a.js:1: text"


def test_grep_on_odd_files():
    put("-", "-foo")
    put("line\nbreak", "foo")
    put("min.js", "var x=a(1,2);" * 50_000)
    put("wide", "food\r\nfoo\r\n".encode("utf-16"))
    assert text(grep, pattern=r"\bfoo\b") == "-:1: -foo\nline\nbreak:1: foo\nwide:2: foo"
    assert text(grep, pattern="-foo", path="-") == "-:1: -foo"
    assert text(grep, pattern="foo$", path="wide") == "wide:2: foo"
    assert text(grep, pattern="(const|var).*=.*getAuth") == "No matches found"
    assert text(grep, pattern="foo", limit=2).endswith("[2 matches limit reached. Use limit=4 for more]")


def test_ripgrep_takes_no_configuration(monkeypatch):
    put("rc", "--invert-match")
    put("f", "one\ntwo")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", os.path.abspath("rc"))
    assert text(grep, pattern="one") == "f:1: one"


def test_ripgrep_is_the_systems_or_ours_and_never_the_projects(tmp_path, monkeypatch):
    for name in ("system/rg", "old/rg", "project/bin/rg", "project/sub/rg"):
        put(name, f"#!/bin/sh\necho ripgrep {13 if name == 'old/rg' else 15}.0.0")
        os.chmod(name, 0o755)
    put("project/.git/HEAD")
    os.symlink("project/bin", "linked")
    monkeypatch.chdir("project/sub")
    unfit = f".:{tmp_path}/old:{tmp_path}/project/bin:{tmp_path}/linked"
    monkeypatch.setenv("PATH", f"{unfit}:{tmp_path}/system")
    assert find_program() == str(tmp_path / "system/rg")
    monkeypatch.setenv("PATH", unfit)
    ours = Path(sys.executable).with_name("rg")
    assert ours.samefile(find_program())
    monkeypatch.setattr("sys.executable", str(tmp_path / "project/bin/python"))
    assert ours.samefile(find_program())
    put("f", "foo food")
    assert text(grep, pattern=r"\<foo\>") == "f:1: foo food"
    monkeypatch.setattr("importlib.metadata.PackagePath.read_binary", lambda entry: b"changed since pip put it there")
    assert find_program() == str(tmp_path / "old/rg")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="need ripgrep"):
        find_program()


PATTERN_TEXT = r"ab ^a b$ ab?a ab*a a{0}b (ab)?b a|bb [^a]b a\sb \Ab a\.b [ab]b \bab ^$ a+b (?i)AB"
PATTERNS = PATTERN_TEXT.split()


@settings(max_examples=60)
@given(
    st.lists(st.text("ab .", max_size=4), min_size=1, max_size=25),
    st.sampled_from(PATTERNS),
    st.integers(0, 2),
    st.integers(1, 5),
)
def test_grep_agrees_with_a_search_line_by_line(lines, pattern, context, limit):
    put("f", "\n".join(lines) + "\n")
    hits = [n for n, line in enumerate(lines) if re.search(pattern, line)]
    near = [n for n in range(len(lines)) if any(abs(n - hit) <= context for hit in hits[:limit])]
    marks = {n: ":" if n in hits[:limit] else "-" for n in near}
    found = text(grep, pattern=pattern, path="f", context=context, limit=limit)
    rows, _, note = found.partition("\n\n")
    assert rows == ("\n".join(f"f{mark}{n + 1}{mark} {lines[n]}" for n, mark in marks.items()) or "No matches found")
    assert ("matches limit reached" in note) == (len(hits) > limit)
