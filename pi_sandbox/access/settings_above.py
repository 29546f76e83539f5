"""Settings files in the closed folders above the project.

Many programs look for theirs in every folder up to the root, and stop with an error at one that they may not open.
"""

import os
from collections.abc import Iterator, Sequence

from pi_sandbox.access.home_settings import may_hold_token
from pi_sandbox.access.private_folders import trusted_target
from pi_sandbox.kernel.paths import entries, within_any
from pi_sandbox.places import Places

_NAMES = """
    .cargo/config.toml .cargo/config Cargo.toml rust-toolchain rust-toolchain.toml rustfmt.toml .rustfmt.toml
    clippy.toml .clippy.toml pyproject.toml uv.toml ruff.toml .ruff.toml setup.cfg tox.ini pytest.ini mypy.ini
    package.json tsconfig.json pnpm-workspace.yaml .browserslistrc .prettierrc .prettierrc.json .eslintrc
    .eslintrc.json go.work global.json .clang-format .clang-tidy .editorconfig .gitignore .ignore .tool-versions
    .python-version .nvmrc .node-version .ruby-version
"""


def settings_above(places: Places, closed: Sequence[str], untrusted: Sequence[str]) -> Iterator[str]:
    """Those in which nothing looks like a token."""
    for folder in places.project.parents:
        present = {entry.name for entry in entries(str(folder))} if within_any(folder, closed) else ()
        for path in (f"{folder}/{name}" for name in _NAMES.split() if name.partition("/")[0] in present):
            real = trusted_target(path, untrusted)
            # Only a link in the home folder is surely the user's. Another may have come in a stranger's archive.
            if real and (real == path or folder == places.home) and os.path.isfile(real) and not may_hold_token(real):
                yield path
