"""Where credentials are kept: the paths and variables that no jail is given."""

import os
import pwd
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from pi_sandbox.kernel.paths import overlap, within, within_any
from pi_sandbox.places import Places

_IN_HOME = """
    .ssh .gnupg .password-store .pki .netrc .authinfo .authinfo.gpg .git-credentials .git-credential-cache
    .aws .azure .oci .kube .docker .boto .s3cfg .vault-token .terraformrc .terraform.d/credentials.tfrc.json
    .pulumi/credentials.json .databrickscfg .fly .wrangler .pgpass .my.cnf .mylogin.cnf
    .npmrc .yarnrc.yml .pypirc .gem/credentials .cargo/credentials .cargo/credentials.toml .m2/settings.xml
    .m2/settings-security.xml .gradle/gradle.properties .composer/auth.json .nuget/NuGet/NuGet.Config
    .claude/.credentials.json .claude.json .codex/auth.json .gemini .huggingface/token .kaggle
    .cache/huggingface/token .cache/huggingface/stored_tokens
    .local/share/keyrings .local/share/kwalletd .local/share/python_keyring .local/share/uv/credentials
    .local/share/opencode/auth.json .mozilla .thunderbird snap/firefox snap/chromium .Xauthority
    .bash_history .zsh_history .local/share/fish/fish_history .python_history .psql_history .mysql_history
"""
_IN_CONFIG = """
    gcloud gh hub glab-cli git/credentials github-copilot doctl hcloud rclone op sops containers/auth.json
    helm/registry helm/repositories.yaml pypoetry/auth.toml composer/auth.json netlify .wrangler
    google-chrome chromium BraveSoftware microsoft-edge mozilla
"""
_IN_SYSTEM = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/pki/tls/private
    /etc/krb5.keytab /etc/kubernetes /run/secrets /run/credentials
"""
# Variables that move a store somewhere else.
_NAMED_BY = """
    AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE AZURE_CONFIG_DIR CLOUDSDK_CONFIG DOCKER_CONFIG
    GH_CONFIG_DIR GNUPGHOME GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG NETRC NPM_CONFIG_USERCONFIG PASSWORD_STORE_DIR
    HF_TOKEN_PATH PGPASSFILE REGISTRY_AUTH_FILE SOPS_AGE_KEY_FILE ANSIBLE_VAULT_PASSWORD_FILE
"""
_IN_NAMED_FOLDER = {"XDG_RUNTIME_DIR": "containers/auth.json", "CARGO_HOME": "credentials.toml", "HF_HOME": "token"}
_PLAIN_SETTINGS = (".ssh/config", "known_hosts", "authorized_keys", ".pub", ".aws/config", "gpg.conf", "agent.conf")
_AGENT_SECRETS = "auth.json mcp-auth.json models.json settings.json sessions sandbox"
# Whatever else is in the agent folder, such as a backup of auth.json, is taken for a secret.
_AGENT_PUBLIC = "extensions skills prompts themes bin git npm AGENTS.md CLAUDE.md SYSTEM.md APPEND_SYSTEM.md"

_SECRET_WORDS = "KEY KEYS PASS PAT PW PSW AUTH AUTHORIZATION COOKIE DSN JWT BEARER CREDS MNEMONIC"
_SECRET_ENDINGS = """
    TOKEN SECRET SECRETS PASSWORD PASSWD PASSPHRASE SSHPASS DBPASS WEBHOOK APIKEY ACCESSKEY SECRETKEY PRIVATEKEY AUTHKEY
"""
_SECRET_PREFIXES = "sk- sk_live_ ghp_ gho_ ghs_ github_pat_ glpat- xoxb- xoxp- AKIA AIza eyJ"
# In a connection string, a query, a header, a command line or JSON. Then a login with no scheme before it.
_NAMED_SECRET = (
    r"""(?i)(?:passw(?:or)?d|token|secret|(?:api|access|account|[?&])[_-]?key|[?&;](?:sig|signature|pwd)|authorization)"""
    r"""["']?(?:=|:(?!/))|bearer[ %]|private key-----|^[\w.-]+:[^\s/@]+@(?!sha256:)[\w(]"""
)
# Long hexadecimal values under these names are public.
_PUBLIC_WORDS = "SHA COMMIT REV REVISION HASH CHECKSUM DIGEST ID VERSION"
_RANDOM_LENGTH = 24


def credential_stores(places: Places) -> list[Path]:
    """Files and folders that hold credentials or our own state, whether or not they exist yet.

    A store that is reached through a symlink is listed under both names.
    """
    home = str(places.home)
    homes = {home}
    # Starting with another HOME must not lay the real one open.
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.getuid()).pw_dir.rstrip("/") or home)
    configs = {*(f"{folder}/.config" for folder in homes), os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    stores = [f"{folder}/{name}" for folder in homes for name in _IN_HOME.split()]
    stores += [f"{config}/{name}" for config in configs for name in _IN_CONFIG.split()]
    stores += [target for store in stores if os.access(store, os.F_OK) for target in _linked_files(store, home)]
    stores += _IN_SYSTEM.split()
    # Sessions kept in the project are files of the project. A folder that holds it, or the home, is more than a store.
    apart = [path for path in places.sessions if not overlap(path, places.project)]
    stores += [str(path) for path in apart if not within(home, path)]
    stores += [path for name in _NAMED_BY.split() for path in os.environ.get(name, "").split(os.pathsep)]
    stores += [f"{os.environ[name]}/{file}" for name, file in _IN_NAMED_FOLDER.items() if os.environ.get(name)]
    for agent_dir in {str(places.agent_dir), *(f"{folder}/.pi/agent" for folder in homes)}:
        present = os.listdir(agent_dir) if os.access(f"{agent_dir}/.", os.R_OK) else []
        names = {*_AGENT_SECRETS.split(), *present}.difference(_AGENT_PUBLIC.split())
        stores += [f"{agent_dir}/{name}" for name in names]
    stores = [os.path.normpath(store) for store in stores if os.path.isabs(store)]
    # Setting such a variable to /dev/null is how a store is switched off.
    return [Path(store) for store in sorted({*stores, *_resolved(stores)} - {os.devnull})]


def is_grantable_by_name(path: str, places: Places) -> bool:
    """Whether this may be an extension's own file in the agent folder. A wider grant leaves those out."""
    name = os.path.relpath(path, places.agent_dir).split("/")[0]
    is_ours = name.lstrip(".").startswith(tuple(secret.partition(".")[0] for secret in _AGENT_SECRETS.split()))
    return name not in (".", "..") and not is_ours and not within_any(path, places.sessions)


def _linked_files(store: str, home: str) -> list[str]:
    """Dotfile managers fill a store with links to files elsewhere in the home folder. Plain settings are not secret."""
    try:
        links = [entry.path for entry in os.scandir(store) if entry.is_symlink() and entry.is_file()]
    except OSError:
        return []
    targets = [os.path.realpath(link) for link in links if not link.endswith(_PLAIN_SETTINGS)]
    return [target for target in targets if target.startswith(f"{home}/")]


def _resolved(stores: list[str]) -> list[str]:
    """As realpath of each, but most share a folder and are no symlink."""
    pairs = [os.path.split(store) for store in stores]
    folders = {folder: os.path.realpath(folder) for folder in {folder for folder, _ in pairs}}
    found = [os.path.join(folders[folder], name) for folder, name in pairs]
    return found + [os.path.realpath(store) for store in found if os.path.islink(store)]


def provider_keys(environ: Mapping[str, str], credential_variables: Iterable[str]) -> list[str]:
    """The values that no variable may carry, whatever its name. Shorter ones are placeholders."""
    return [key for name in credential_variables if len(key := environ.get(name, "").strip()) >= 8]


def is_credential_variable(name: str, value: str) -> bool:
    """Whether a variable looks as if it holds a credential, by its name or its value."""
    words = [word.rstrip("0123456789") for word in name.upper().replace("-", "_").split("_")]
    if name.startswith("GIT_CONFIG_KEY_"):
        words = []  # The name of a setting.
    named, endings = _SECRET_WORDS.split(), tuple(_SECRET_ENDINGS.split())
    if any(word in named or word.endswith(endings) or "CREDENTIAL" in word for word in words):
        return True
    if (len(words) > 1 and words[-1] == "PWD") or value.startswith(tuple(_SECRET_PREFIXES.split())):
        return True
    if ("=" in value or ":" in value or " " in value) and re.search(_NAMED_SECRET, value):
        return True
    addresses = list(pairwise(value.split("://")))
    if any(_has_login(rest, before) for before, rest in addresses):
        return True
    # A web hook or a private index has its token in the path.
    pieces = [piece for _, rest in addresses for piece in rest.split("/")[1:]] if value[:4] == "http" else [value]
    return set(words).isdisjoint(_PUBLIC_WORDS.split()) and any(map(_looks_random, pieces))


def _has_login(rest: str, before: str) -> bool:
    """A password in any address, or a bare user name in a web address, where it is usually a token."""
    authority = rest.split("/", 1)[0]
    login = authority.rpartition("@")[0]
    # A password with a slash in it leaves something that is no port.
    has_slash = "@" in rest and ":" in authority.rpartition("]")[2] and not authority.rpartition(":")[2].isdigit()
    return has_slash or ":" in login or (bool(login) and before.endswith(("http", "https")))


def _looks_random(text: str) -> bool:
    """One long run of hexadecimal, or of base64 that keeps changing between capitals, small letters and digits."""
    bare = text.translate(dict.fromkeys(b"+/=_-"))
    if len(text) < _RANDOM_LENGTH or not (bare.isascii() and bare.isalnum()) or os.path.isabs(text):
        return False
    if not text.lower().strip("0123456789abcdef"):
        return True
    kinds = [(letter.isupper(), letter.isdigit()) for letter in bare[:200]]
    return any(map(str.isupper, bare)) and sum(a != b for a, b in pairwise(kinds)) > len(kinds) * 0.4
