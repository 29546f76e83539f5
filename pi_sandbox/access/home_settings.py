"""What the tools' own home starts with: the user's settings without their tokens, and packages already fetched."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pi_sandbox.access.private_folders import trusted_target
from pi_sandbox.access.repository import UserGit
from pi_sandbox.access.secrets import is_credential_variable
from pi_sandbox.gate import git, looking
from pi_sandbox.wire.tools import SharedCache

# Each file's place in the home folder, and the variable that names it instead.
_SETTINGS = {
    ".npmrc": "NPM_CONFIG_USERCONFIG",
    ".yarnrc": "",
    ".yarnrc.yml": "",
    ".config/pnpm/rc": "",
    ".config/pip/pip.conf": "PIP_CONFIG_FILE",
    ".pip/pip.conf": "",
    ".config/uv/uv.toml": "UV_CONFIG_FILE",
    ".config/pypoetry/config.toml": "",
    ".condarc": "CONDARC",
    ".cargo/config.toml": "",
    ".config/go/env": "GOENV",
    ".config/mise/config.toml": "",
    ".m2/settings.xml": "",
    ".m2/toolchains.xml": "",
    ".gradle/gradle.properties": "",
    ".bundle/config": "",
    ".gemrc": "",
}
# Variables that move a folder away from the home. Tools go without them, and so use their own.
_MOVED = {
    ".config": "XDG_CONFIG_HOME",
    ".cache/pre-commit": "PRE_COMMIT_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".cargo": "CARGO_HOME",
    ".gradle": "GRADLE_USER_HOME",
    "go/pkg/mod": "GOMODCACHE",
    "go": "GOPATH",
}
REPLACED_VARIABLES = frozenset({*_SETTINGS.values(), *_MOVED.values(), "GIT_CONFIG_GLOBAL"})
# The file that shows a project to need a cache, the cache, and the endings of the files in it that never change.
_CACHES = (
    ("Cargo.toml", ".cargo/registry/cache", (".crate",)),
    ("Cargo.toml", ".cargo/registry/index", ("",)),
    ("go.mod", "go/pkg/mod/cache/download", (".zip", ".ziphash", ".mod", ".info")),
    ("pom.xml", ".m2/repository", (".jar", ".pom", ".xml")),
)
_GIT_LOGINS = r"credential\..*|sendemail\..*|https?\.(.*\.)?(extraheader|cookiefile|proxy|sslkey|sslcert)|core\.askpass"
_GIT_FILES = (
    r"core\.(excludesfile|attributesfile)|commit\.template|blame\.ignorerevsfile|mailmap\.file|diff\.orderfile"
    r"|gpg\.ssh\.(allowedsignersfile|revocationfile)|http\.(.*\.)?sslca(info|path)|fsck\.skiplist"
)
_MAX_INCLUDES = 32
# The gate knows the user's proxy, and the user's caches cannot be written.
_OUT_OF_REACH = r"(?i)^(https?.?)?proxy$|^(cache|store).?(dir|folder)$|^(cache|prefix)$"
# In an address. Conda has its token in the path.
_LOGIN = r"(?<=://)[^\s/]*@|(?<=\w)/t/[\w-]{8,}(?=/)"
_XML_SETTING = r"(?s)<([\w.-]+)(?:\s[^<>]*)?>((?:[^<]|<!\[CDATA\[.*?\]\]>)*+)</\1\s*>"
_SETTING = r"""\s*(?:[#;]\s*)?["']?(.*?)["']?(?:\s*=\s*|:\s+|\s+|$)["']?(.*?)["',]*\s*"""


class HomeSettings:
    def __init__(self, home: str, environ: Mapping[str, str], user_git: UserGit, untrusted: Sequence[str] = ()) -> None:
        """Nothing is copied by way of an `untrusted` folder, where a tool could put a link to any file."""
        self._home, self._environ, self._git = home, environ, user_git.program
        # By their place in the tools' home.
        self.files: dict[str, bytes] = {}
        # The user's files and folders that these name, and that have to be readable.
        self.named: list[str] = []
        for name, variable in _SETTINGS.items():
            source = environ.get(variable) or environ.get(variable.lower()) or self.place_of(name)
            if content := _read(trusted_target(source, untrusted)):
                self.files[name] = os.fsencode(self._without_tokens(name, os.fsdecode(content).removeprefix("\ufeff")))
        usual = [self.place_of(".config/git/config"), f"{home}/.gitconfig"]
        self._copy_git(".gitconfig", [environ["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in environ else usual)
        # It lists where each hook is installed, so pre-commit uses the user's and installs new ones as its own.
        if hooks := _read(trusted_target(f"{self.place_of('.cache/pre-commit')}/db.db", untrusted)):
            self.files[".cache/pre-commit/db.db"] = hooks
            self.named.append(self.place_of(".cache/pre-commit"))

    def place_of(self, name: str) -> str:
        """Where the user has what is usually there in the home folder."""
        for folder, variable in _MOVED.items():
            if f"{name}/".startswith(f"{folder}/") and (moved := self._environ.get(variable)):
                return moved.partition(os.pathsep)[0] + name.removeprefix(folder)
        return f"{self._home}/{name}"

    def caches(self, *tops: str) -> list[SharedCache]:
        return [
            SharedCache(name, os.fsencode(source), endings)
            for mark, name, endings in _CACHES
            if any(os.path.exists(f"{top}/{mark}") for top in tops) and os.path.isdir(source := self.place_of(name))
        ]

    def _without_tokens(self, name: str, text: str) -> str:
        if name.endswith(".xml"):
            logins = r"(?s)<!--.*?-->|<(servers|proxies)\b.*?</\1\s*>"
            text = re.sub(_LOGIN, "", re.sub(logins, "", text))
            return re.sub(_XML_SETTING, lambda tag: "" if _is_secret(*tag.groups()) else tag[0], text)
        # A token can go on over several lines.
        text = re.sub(r"""(?s)("{3}|'{3}).*?\1""", '""', re.sub(r"\\\r?\n\s*", "", text))
        return "".join(f"{line}\n" for line in self._public_lines(name, re.sub(_LOGIN, "", text).splitlines()))

    def _public_lines(self, name: str, lines: list[str]) -> Iterator[str]:
        dropped_at: int | None = None
        for line in lines:
            depth, setting = len(line) - len(line.lstrip()), re.fullmatch(_SETTING, line)
            if not setting or line.lstrip()[:1] in ("#", ";", "") or (dropped_at is not None and depth > dropped_at):
                continue
            key, value = setting.groups()
            # Bundler keeps a login under its host's name, as BUNDLE_GEMS__EXAMPLE__COM.
            is_login = name == ".bundle/config" and re.fullmatch(r"BUNDLE_(?!BUILD__|MIRROR__).*__.*", key)
            dropped_at = depth if is_login or _is_secret(key, value) or re.search(_OUT_OF_REACH, key) else None
            if dropped_at is None:
                if key.lower() in ("cafile", "cert", "cainfo", "ssl_verify", "httpscafilepath"):
                    self.named.append(self._expanded(value))
                yield line

    def _copy_git(self, name: str, sources: list[str]) -> None:
        self.files[name], lines = b"", []
        for source in filter(os.path.isabs, sources):
            for key, value in self._git_settings(source):
                if re.fullmatch(r"include(if\..*)?\.path", key) and len(self.files) < len(_SETTINGS) + _MAX_INCLUDES:
                    copy, folder = f".config/git/included-{len(self.files)}", os.path.dirname(source)
                    self._copy_git(copy, [os.path.join(folder, self._expanded(value))])
                    for short, long in ((":~/", f":{self._home}/"), (":./", f":{folder}/")):
                        key = key.replace(short, long)
                    lines.append(_git_setting(key, f"~/{copy}"))
                elif is_public_git_setting(key, value):
                    lines.append(_git_setting(key, self._expanded(value)))
                    self.named += self._named_by_git(key, self._expanded(value))
        self.files[name] = os.fsencode("".join(lines))

    def _git_settings(self, path: str) -> git.Settings:
        """Tools start all the same where git is missing or cannot read the file."""
        try:
            return git.settings(self._git, _read(path))
        except OSError:
            return ()

    def _named_by_git(self, key: str, value: str) -> list[str]:
        # The public half of a key is of use only with an agent that holds the other.
        is_public_key = key == "user.signingkey" and value.endswith(".pub") and self._environ.get("SSH_AUTH_SOCK")
        if is_public_key or re.fullmatch(_GIT_FILES, key):
            return [value]
        # An argument may as well be a key, as in `ssh -i`.
        named = git.named_in(key, value, self._home)
        return [path for path, is_argument in named.items() if not is_argument or is_program(path)]

    def _expanded(self, path: str) -> str:
        return self._home + path[1:] if path.startswith("~/") else path


def _read(path: str | None) -> bytes:
    """Half a file is worse than none."""
    with suppress(PermissionError):
        if path and len(content := looking.read(path)) <= looking.MAX_BYTES:
            return content
    return b""


def may_hold_token(path: str) -> bool:
    """Comments count too, and so does a file that cannot be read whole."""
    if not (text := os.fsdecode(_read(path))):
        return os.path.getsize(path) > 0
    settings = (re.fullmatch(_SETTING, line) for line in text.splitlines())
    return bool(re.search(_LOGIN, text)) or any(not found or _is_secret(*found.groups()) for found in settings)


def is_program(path: str) -> bool:
    return os.path.isfile(path) and (os.access(path, os.X_OK) or path.endswith((".sh", ".py", ".pl", ".rb", ".js")))


def is_public_git_setting(key: str, value: str) -> bool:
    if key == "user.signingkey":
        return True
    return not (re.fullmatch(_GIT_LOGINS, key) or _is_secret(key.rpartition(".")[2], value) or _is_secret("", key))


def _is_secret(key: str, value: str) -> bool:
    # A table on one line has more keys in its value.
    names = [key.rpartition("/")[2], *re.findall(r"""[{,]\s*["']?([\w.-]+)["']?\s*[=:]""", value)]
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", " ".join(names))
    return is_credential_variable(words, value) or is_credential_variable("", key)


def _git_setting(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'

    section, _, rest = key.partition(".")
    subsection, has_one, name = rest.rpartition(".")
    return f"[{section}{f' {quoted(subsection)}' if has_one else ''}]\n\t{name} = {quoted(value)}\n"
