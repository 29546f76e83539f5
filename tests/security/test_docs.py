import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["security", "jail"])
def test_the_named_tests_exist(page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", text))
    assert named and named - set(re.findall(r"def (test_\w+)", sources)) == set()


def test_each_promise_names_a_test():
    promises = (ROOT / "docs/security.md").read_text(encoding="utf-8").split("\n## Promises")[1].split("\n## ")[0]
    rows = [row for row in promises.splitlines() if row.startswith("| ") and not row.startswith("| Promise")]
    assert rows and [row for row in rows if "`test_" not in row] == []
