"""What a jailed process reads merely to run: its interpreter, shared libraries, and a few tables."""

import os
import struct
import sys
from collections.abc import Iterable
from functools import cache

from pi_sandbox.kernel.paths import EXECUTE, READ, TRUNCATE, WRITE_FILE, Rule, grant_resolved, within, within_any
from pi_sandbox.launcher.zygote_process import PACKAGES_FOLDER, library_folders, loader_folders
from pi_sandbox.places import Places

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/nix/store")
_TABLES = ("/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo", "/dev/urandom")
# `mimetypes` fails if one of these exists and cannot be read.
_MIME_TABLES = ("/etc/mime.types", "/etc/apache2/mime.types", "/etc/httpd/conf/mime.types")
# What TLS libraries and the C library read as they start. None of it is private.
_PROGRAM_SETTINGS = """
    /etc/ssl/openssl.cnf /etc/ssl/certs /etc/ssl/cert.pem /etc/pki/tls/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust
    /etc/ca-certificates /etc/crypto-policies /etc/passwd /etc/group /etc/nsswitch.conf /etc/hosts /etc/host.conf
    /etc/resolv.conf /etc/gai.conf /etc/services /etc/os-release /etc/fonts /etc/protocols /etc/ssh/ssh_config
    /etc/ssh/ssh_config.d /etc/ssh/ssh_known_hosts
"""
CONDA_TLS = ("ssl/openssl.cnf", "ssl/cacert.pem", "ssl/cert.pem", "ssl/certs")
# What programs size themselves by.
_MACHINE = """
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /sys/devices/system/cpu
    /dev/random /dev/zero
"""
PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_PROGRAM_PARTS = ("/usr/libexec", "/usr/share", "/usr/local/libexec", "/usr/local/share")
_NULL: Rule = (b"/dev/null", READ | WRITE_FILE | TRUNCATE)
_PT_INTERP = 3


def installation() -> list[str]:
    """The Python code that the host and the zygote run."""
    packages = [os.path.join(PACKAGES_FOLDER, name) for name in ("pi_core", "pi_sandbox")]
    interpreter = [
        os.path.join(prefix, name)
        for prefix in {sys.base_prefix, sys.base_exec_prefix}
        for name in ("lib", sys.platlibdir)
    ]
    return [*packages, *library_folders(), os.path.dirname(os.__file__), *interpreter]


@cache
def python_rules(places: Places) -> list[Rule]:
    # Of the loader's folders only the usual ones: the variable may as well name a folder of documents.
    native = [folder for folder in loader_folders() if os.path.basename(folder) in ("lib", "lib64")]
    zones = os.path.join(sys.base_prefix, "share", "zoneinfo")
    return [_NULL, *_rules([*installation(), *native, zones, *_LIBRARIES, *_TABLES, *_MIME_TABLES], READ, places)]


@cache
def node_rules(node: str, places: Places) -> list[Rule]:
    """Only Node itself may be executed, with the loader that the kernel starts for it."""
    beside = os.path.join(_prefix(node, places), "lib")
    # Debian keeps parts of Node's own library in /usr/share/nodejs.
    readable = _rules([beside, "/usr/share/nodejs", *_LIBRARIES, *_TABLES], READ, places)
    return [_NULL, *readable, *_rules([node, *_loader(node)], READ | EXECUTE, places)]


@cache
def program_rules(program: str, places: Places) -> list[Rule]:
    """The system's programs, this one, and the libraries installed with it."""
    from pi_sandbox.links import folder_left_by_link

    def beside(*names: str) -> list[str]:
        paths = (os.path.join(_prefix(program, places), name) for name in names)
        return [path for path in paths if not folder_left_by_link(path, places)]

    folders = [program, *_loader(program), *beside("lib", "libexec"), *PROGRAM_FOLDERS, *_PROGRAM_PARTS, *_LIBRARIES]
    tables = [*_TABLES, *_MIME_TABLES, *_PROGRAM_SETTINGS.split(), *_MACHINE.split()]
    tables += beside(*CONDA_TLS)
    return [_NULL, *_rules(folders, READ | EXECUTE, places), *_rules(tables, READ, places)]


def _prefix(program: str, places: Places) -> str:
    """Where the program is installed. A ~/bin does not make the home folder an installation."""
    prefix, folder = os.path.split(os.path.dirname(os.path.realpath(program)))
    return prefix if folder == "bin" and prefix != str(places.home) else "/usr"


def _rules(paths: Iterable[str], rights: int, places: Places) -> list[Rule]:
    """One rule for each outermost path that exists, leaving out the user's folders should they lie beneath one."""
    found = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    private = [str(places.home), str(places.agent_dir), str(places.project)]
    rules: list[Rule] = []
    whole: list[str] = []
    for path in sorted(found):
        if not within_any(path, whole):
            beneath = [folder for folder in private if folder != path and within(folder, path)]
            rules += grant_resolved(path, rights, beneath)
            if not beneath:
                whole.append(path)
    return rules


def _loader(program: str) -> list[str]:
    """The dynamic loader that a 64-bit ELF file names, if it names one."""
    try:
        with open(program, "rb") as file:
            magic, table, entry_size, entries = struct.unpack("<5s27xQ14xHH", file.read(58))
            for index in range(entries if magic == b"\x7fELF\x02" else 0):
                kind, offset, size = struct.unpack("<I4xQ16xQ", os.pread(file.fileno(), 40, table + index * entry_size))
                if kind == _PT_INTERP:
                    loader = os.fsdecode(os.pread(file.fileno(), min(size, 4096), offset).partition(b"\0")[0])
                    # The program's author can name any file or folder here.
                    return [loader] if os.path.isfile(loader) and os.access(loader, os.X_OK) else []
    except (OSError, struct.error):
        pass
    return []
