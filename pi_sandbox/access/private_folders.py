"""The folders that are closed to tools, and the programs in them that stay open.

A list of credential stores cannot be complete, so home folders are closed as a whole.
"""

import os
import pwd
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from pi_core.manual import docs_folder
from pi_sandbox.access.system_paths import installation
from pi_sandbox.gate.looking import MAX_LINKS, follow, read
from pi_sandbox.kernel.paths import links_in, within, within_any
from pi_sandbox.places import Places

_CLOSED = ("/home", "/root", "/mnt", "/media", "/run/media", "/srv")
# Service accounts have such folders for a home.
_NO_HOME = ("/", "/bin", "/sbin", "/usr", "/usr/bin", "/usr/sbin", "/usr/local", "/dev", "/etc", "/var", "/opt")
_TOOLCHAINS = """
    .pyenv .rbenv .nodenv .goenv .jenv .asdf .nvm .fnm .volta .bun/bin .bun/install/global .deno/bin .rustup .cargo/bin
    .cargo/env .sdkman .jdks .rvm .rubies .ghcup .opam .elan .juliaup .rye .pixi/bin .pixi/envs .nix-profile .linuxbrew
    .virtualenvs .conda/envs miniconda3 anaconda3 miniforge3 mambaforge micromamba go/bin
    Android/Sdk .local/bin .local/lib .local/pipx .local/share/pipx .local/share/uv/python .local/share/uv/tools
    .local/share/mise/installs .local/share/mise/shims .local/share/fnm .local/share/virtualenvs .local/share/gem
    .local/share/fonts .fonts .config/nvm .tool-versions .python-version .nvmrc .editorconfig
    .cache/ms-playwright .cache/puppeteer .cache/Cypress .cache/huggingface/hub .cache/pypoetry/virtualenvs
    .cache/node/corepack .agents/skills .config/git/ignore .config/git/attributes .ssh/known_hosts .ssh/config
"""
# The resolver's file is a link into /mnt under WSL.
_IN_SYSTEM = ("/home/linuxbrew/.linuxbrew", "/etc/resolv.conf")
# Variables that name a toolchain, or a file of certificates.
_NAMED_BY = """
    PYENV_ROOT RBENV_ROOT NVM_DIR FNM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR RUSTUP_HOME SDKMAN_DIR JAVA_HOME GOROOT
    ANDROID_HOME DOTNET_ROOT VIRTUAL_ENV CONDA_PREFIX PIPX_HOME UV_PYTHON_INSTALL_DIR PLAYWRIGHT_BROWSERS_PATH
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT
"""
_IN_AGENT_DIR = "extensions skills prompts themes bin git npm"
# A folder with one of these is an installation as a whole. Beside any other `bin` there may be a project.
_MARKS = ("pyvenv.cfg", "conda-meta", "go.env", "lib/jvm.cfg", "bin/m2.conf")
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share")


def closed_folders(places: Places) -> list[str]:
    folders = [*_CLOSED, str(places.home)]
    with suppress(KeyError):
        folders.append(pwd.getpwuid(os.getuid()).pw_dir or "/")
    return sorted({os.path.realpath(folder) for folder in folders if folder not in _NO_HOME})


def trusted_target(path: str, untrusted: Sequence[str]) -> str | None:
    """Where an absolute path leads. None if nothing is there, or if the way passes an untrusted folder."""
    if not (os.path.isabs(path) and os.access(path, os.F_OK)):
        return None
    # Not `follow`, which reports only links: a way into such a folder and out again by `..` counts too.
    pending, real, links = path.split("/")[::-1], "/", 0
    while pending:
        real = os.path.normpath(os.path.join(real, pending.pop()))
        if real in untrusted or links > MAX_LINKS:
            return None
        with suppress(OSError):
            target = os.readlink(real)
            pending += target.split("/")[::-1]
            real, links = "/" if target[0] == "/" else os.path.dirname(real), links + 1
    return real


class OpenPaths:
    """Collects what is open in the closed folders."""

    def __init__(self, places: Places, closed: Sequence[str], untrusted: Sequence[str]) -> None:
        """`untrusted` is where the project's author or a tool decides what a link leads to."""
        self._places, self._home, self._closed, self._untrusted = places, str(places.home), closed, untrusted
        # Each by the name under which it was found, with where that leads.
        self.found: dict[str, str] = {}
        self._seen: set[str] = set()
        self._is_any_project = cache(places.is_any_project)

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (real := self.resolve(path)) and not any(within(folder, real) for folder in self._closed):
                self.found[os.path.normpath(path)] = real

    def add_toolchains(self, environ: Mapping[str, str]) -> None:
        self.add(f"{self._home}/{name}" for name in _TOOLCHAINS.split())
        self.add([*_IN_SYSTEM, *(environ.get(name, "") for name in _NAMED_BY.split())])
        self.add(f"{self._places.agent_dir}/{name}" for name in _IN_AGENT_DIR.split())
        self.add([docs_folder(), *installation()])
        usual = [f"{self._home}/.local/bin", os.path.dirname(sys.executable), f"{sys.base_prefix}/bin"]
        for folder in dict.fromkeys([*environ.get("PATH", "").split(os.pathsep), *usual]):
            if (real := self.resolve(folder)) and (real == "/usr/local/bin" or within_any(real, self._closed)):
                self._add_programs(os.path.normpath(folder))

    def resolve(self, path: str) -> str | None:
        real = trusted_target(path, self._untrusted)
        if real and real != path and within_any(real, self._closed):
            # PATH often leads through another project, such as to its virtualenv, where tools can make links too.
            try:
                folders = {folder for link in follow(path)[1] for folder in Path(link).parents} - {self._places.project}
            except OSError:
                return None
            if any(not within(real, folder) and self._is_any_project(folder) for folder in folders):
                return None
        return real

    def _add_programs(self, folder: str) -> None:
        self.add([folder])
        # A version manager in a home other than HOME, as under sudo or in CI.
        self.add(folder[: at + 1] + name for name in _TOOLCHAINS.split() if (at := f"{folder}/".find(f"/{name}/")) >= 0)
        self._add_installation(folder)
        for link in links_in([folder] * (os.path.basename(folder) == "bin")):
            if self._may_lead_elsewhere(link) and (program := self.resolve(link)) and os.path.isfile(program):
                self.add([program] * within_any(program, self._closed))
                self._add_installation(os.path.dirname(program))

    def _may_lead_elsewhere(self, link: str) -> bool:
        with suppress(OSError):
            return "/" in os.readlink(link)
        return False

    def _add_installation(self, folder: str) -> None:
        """What the programs in this folder need beside themselves."""
        if folder not in self._seen and within_any(self.resolve(folder) or "/", self._closed):
            self._seen.add(folder)
            self.add(self._installed_with(folder))

    def _installed_with(self, folder: str) -> Iterator[str]:
        prefix, name = os.path.split(folder)
        if "/node_modules/" in f"{folder}/":
            yield f"{folder.partition('/node_modules')[0]}/node_modules"
        elif name not in ("bin", "sbin") or prefix in (self._home, f"{self._home}/.local"):
            return
        elif any(os.access(f"{prefix}/{mark}", os.F_OK) for mark in _MARKS):
            yield prefix
            for key, _, value in (
                line.partition("=") for line in os.fsdecode(read(f"{prefix}/pyvenv.cfg")).split("\n")
            ):
                if key.strip() == "home":
                    self._add_installation(os.path.normpath(value.strip()))
        else:
            yield from (f"{prefix}/{part}" for part in _PARTS)
