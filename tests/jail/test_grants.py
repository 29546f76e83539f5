"""`read:`, `write:` and `env:`, refused and granted, through the real command."""

import os

import pytest

from jail.attempts import attempt, refusal
from rig import API_KEY, write


def reading(*paths):
    return {str(path): f"result = open({str(path)!r}).read()" for path in paths}


def writing(*paths):
    return {str(path): f"open({str(path)!r}, 'w').write('changed')" for path in paths}


def done(results):
    return [name for name, result in results.items() if result not in ("EACCES", "EXDEV")]


def test_read_gives_that_path_alone(rig):
    for name in ("src/é b.txt", "other.txt"):
        write(rig.project / name, "text")
    write(rig.root / "outside", "decoy")
    (rig.project / "src/link").symlink_to(rig.root / "outside")
    acts = reading("src/é b.txt", "other.txt", "src/link") | {"write": "open('src/new', 'w')"}
    assert done(attempt(rig, acts)) == []
    results = attempt(rig, acts, permissions=["read:src", "read:absent"])
    assert (done(results), results["src/é b.txt"]) == (["src/é b.txt"], "text")


@pytest.mark.parametrize("grant", ["read:~", "read:/"])
def test_read_leaves_out_credential_stores(rig, grant):
    secret = [".ssh/id", ".config/gh/hosts.yml", "dotfiles/aws/keys", ".pi/agent/auth.json.bak", "moved/kube", "key"]
    plain = ["notes.txt", ".config/editor/settings", "dotfiles/vimrc", ".pi/agent/skills/a/notes"]
    for name in secret + plain:
        write(rig.home / name, "text")
    (rig.home / ".aws").symlink_to("dotfiles/aws")
    (rig.home / ".ssh/linked").symlink_to("../key")
    rig.env["KUBECONFIG"] = str(rig.home / "moved/kube")
    others = [rig.agent / "models.json", f"/proc/{os.getpid()}/cmdline"]
    results = attempt(rig, reading(*(rig.home / name for name in secret + plain), *others), permissions=[grant])
    assert done(results) == [str(rig.home / name) for name in plain]


def test_write_gives_that_path_alone_and_creates_it(rig):
    acts = writing("out/new.txt", "log/today.txt", "beside.txt")
    acts["rename and delete"] = (
        "os.mkdir('out/d'); open('out/d/a', 'w'); os.rename('out/d/a', 'out/b'); os.rmdir('out/d')"
    )
    results = attempt(rig, acts, permissions=["write:out", "write:log/today.txt"])
    assert list(results.values()) == ["done", "done", "EACCES", "done"]
    assert done(attempt(rig, acts)) == []
    assert (rig.project / "log/today.txt").read_text() == "changed"


def test_a_missing_path_that_ends_in_a_slash_becomes_a_folder(rig):
    assert attempt(rig, writing("conf.d/new"), permissions=["write:conf.d/"]) == {"conf.d/new": "done"}


@pytest.mark.parametrize("no_gate", ["0", "1"])
def test_write_over_the_project_spares_what_others_obey(rig, no_gate):
    rig.env["PI_SANDBOX_NO_GATE"] = no_gate
    spared = [".git/config", ".git/hooks/pre-commit", "vendor/lib/.git/config", "hooks/pre-push", "tools/other.py"]
    for name in [*spared, "README.md", "src/a.py", "vendor/lib/b.py", "other/store/config"]:
        write(rig.project / name, "def setup(pi): pass")
    write(rig.project / "other/.git", "gitdir: store\n")
    (rig.project / ".git/hooks/pre-push").symlink_to("../../hooks/pre-push")
    acts = writing("README.md", "src/new.py", "vendor/lib/b.py", "top.txt", "other/store/config", *spared)
    acts["point elsewhere"] = "with open('other/.git', 'w') as file: file.write('gitdir: /tmp')"
    acts["link"] = "os.link('.git/config', 'src/config')"
    results = attempt(rig, acts, "-e", "tools/other.py", permissions=["write:."])
    assert (rig.project / "other/.git").read_text() == "gitdir: store\n"
    assert done(results) == ["README.md", "src/new.py", "vendor/lib/b.py", *["top.txt"] * (no_gate == "0")]


def test_write_over_the_project_can_commit(rig):
    write(rig.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    script = "git init -q && echo a > a && chmod +x a && git add a && git commit -qm one && git log --format=%an"
    acts = {"commit": f"r = await pi.exec('sh', ['-c', {script!r}]); result = r.stdout + r.stderr"}
    assert "Permission denied" in attempt(rig, acts, permissions=["run:sh", "read:."])["commit"]
    assert attempt(rig, acts, permissions=["run:sh", "write:."]) == {"commit": "Test\n"}


def test_whatever_tools_are_refused_every_grant_is_refused(make_rig):
    code = "def setup(pi): pass"
    names = ["code/exts/mine.py", "code/skills/a/SKILL.md", "code/policy.toml", "code/gitconfig", "code/hooks/pre-push"]
    names += ["code/included", "code/repo/.git/config", "code/repo/.git/hooks/pre-commit", "code/plain"]
    rig = make_rig(*({"calls": [["bash", {"command": f"echo >> ../home/{name} && echo written"}]]} for name in names))
    for name in names:
        write(rig.home / name, code if name.endswith(".py") else "# nothing\n")
    write(rig.home / "code/gitconfig", "[core]\nhooksPath = ~/code/hooks\n[include]\npath = included\n")
    write(rig.agent / "settings.json", '{"extensions": ["~/code/exts"], "skills": ["~/code/skills"]}')
    rig.env |= {"PI_SANDBOX_POLICY": f"{rig.home}/code/policy.toml", "GIT_CONFIG_GLOBAL": f"{rig.home}/code/gitconfig"}
    assert rig.cli("extensions", "disable", "mine")[0] == rig.cli("allow", "write", "~/code")[0] == 0
    rig.run("-p", "go")
    by_tools = [name for name, result in zip(names, rig.tool_results(), strict=True) if result.startswith("written")]
    by_grant = done(attempt(rig, writing(*(rig.home / name for name in names)), permissions=["write:~/code"]))
    assert by_tools == ["code/plain"] and by_grant == [str(rig.home / "code/plain")]


@pytest.mark.parametrize(
    ("grant", "words"),
    [
        ("read:~/.ssh/id", "holds credentials"),
        ("read:~/.pi/agent/sandbox", "holds credentials"),
        ("read:~/.pi/agent/mcp-auth.json", "holds credentials"),
        ("write:~", "it covers"),
        ("write:~/.pi/agent/extensions", "the agent's own folder"),
        ("write:.pi/extensions", "holds code or settings"),
        ("write:.git/hooks", "holds code or settings"),
        (f"write:{os.path.dirname(pytest.__file__)}", "own installation"),
        ("read:link", "leads out of the project"),
        ("write:link/new", "leads out of the project"),
        ("env:SCRIPTED_KEY", "provider's credential"),
        ("env:ANTHROPIC_API_KEY", "provider's credential"),
        ("env:COPY", "provider's credential"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unsafe_grant_is_refused(rig, grant, words):
    (rig.root / "outside").mkdir()
    (rig.project / "link").symlink_to(rig.root / "outside")
    rig.env["COPY"] = f"Bearer {API_KEY}"
    errors = refusal(rig, grant)
    assert words in errors
    assert API_KEY not in errors
    assert os.listdir(rig.root / "outside") == []


def test_no_link_that_a_jail_can_make_redirects_a_grant(rig, tmp_path):
    write(rig.home / "private/a", "decoy")
    (rig.home / "its").mkdir()
    for link in (tmp_path / "data", rig.home / "its/data"):
        link.symlink_to(rig.home / "private")
    assert "through a symlink" in refusal(rig, f"write:{tmp_path}/data")
    assert "through a symlink" in refusal(rig, "write:~/its", "read:~/its/data")
    assert done(attempt(rig, reading(rig.home / "private/a"), permissions=["read:~/its/data"]))


def test_env_gives_that_variable_alone(rig):
    rig.env |= {"WANTED": "é", "OTHER": "decoy"}
    acts = {name: f"result = os.environ.get({name!r})" for name in ("WANTED", "OTHER", "UNSET")}
    assert list(attempt(rig, acts).values()) == [None, None, None]
    assert list(attempt(rig, acts, permissions=["env:WANTED", "env:UNSET"]).values()) == ["é", None, None]
