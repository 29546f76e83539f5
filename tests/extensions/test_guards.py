"""The command lines in the lists are only read by the guards' functions. None is run."""

import json

import pytest

from pi_sandbox.library import UserError

RISKY = r"""
rm -rf build
rm build -fR
rm --recursive build
/bin/rm -r build
\rm -r build
r''m "-r" build
rm "a;b" -r build
rm *.py
rm $(ls)
rm `ls`
rm 2>&1 -r build
ls | xargs rm
ls | xargs -I% rm %
true && env A=b nice -n 5 rm -r build
bash -c "cd x; rm -r build"
sh -c 'git push'
echo $(rm -r build)
X=rm; $X -r build
$(echo rm) -r build
$'\x72m' -r build
/bin/r? -r build
/bin/r[m] -r build
{rm,-r,build}
find . -name '*.o' -delete
find . -exec rm {} \;
git push
git push>log
git -C sub -c a=b --no-pager push --force
git -C "a b" push
git pu""sh
git $VERB
git -c alias.x=push x
git reset HEAD~ --hard
git checkout -- .
git clean -fdx
git branch -D old
git stash drop
cat setup | sh
echo cm0= | base64 -d | bash -s
bash <(cat setup)
sh -c "$(cat setup)"
eval "$X"
sudo ls
chmod -R a+w .
npm publish
kubectl -n x delete pod y
psql -c 'DROP TABLE users'
""".strip().split("\n")
ORDINARY = r"""
ls -la
rm notes.txt
rm -f notes.txt; ls -R
git status && git diff
git commit -m "Fix the push button"
git log --grep push
git checkout -b feature
grep -rn "form" src | head -5
FOO=$HOME pytest -q 2>&1 | tail -20
for f in *.py; do wc -l "$f"; done
[ -f x ] && echo "$(date)"
bash scripts/test.sh
python -c 'print(2 * (3 + 4))'
find . -name '*.py'
npm test
""".strip().split("\n")


def test_risky_commands_are_told_from_ordinary_ones(module):
    risk_of = module("confirm_risky")["risk_of"]
    assert [command for command in [*RISKY, "r\\\nm -r build", "ls\nrm -r build"] if not risk_of(command)] == []
    assert [command for command in ORDINARY if risk_of(command)] == []
    notes = "cat > notes <<'END'\n* it's $5\nEND\n"
    assert not risk_of(notes) and risk_of(notes + "$X") and risk_of("sh <<'END'\nls\nEND")
    assert not risk_of("git " + "-C " * 5000)
    assert risk_of("git " * 20_000) == risk_of("a" * 200_000) == "is too long to check"


def test_the_gate_obeys_the_answer(bundled):
    agent = bundled("confirm_risky", answers=[False, True], files={"build/out": ""})
    assert agent.call("bash", command="ls build").text == "out\n" and not agent.ui.dialogs
    assert "the user declined" in agent.call("bash", command="rm -r build").text
    assert (agent.project / "build").exists() and agent.ui.dialogs[0].message == "rm -r build"
    assert not agent.call("bash", command="rm -r build").is_error and not (agent.project / "build").exists()


def test_the_gate_blocks_with_no_person_and_needs_no_grant(bundled):
    agent = bundled("confirm_risky", grants=[], files={"build/out": ""})
    assert "no person" in agent.call("bash", command="rm -r build").text and (agent.project / "build").exists()


def test_protected_paths_stay_as_they_are(bundled):
    agent = bundled("protected_paths", files={".env": "kept", ".github/workflows/ci.yml": "kept"})
    (agent.project / "link").symlink_to(".env")
    (agent.project / "ci").symlink_to(".github/workflows")
    paths = [".env", "./src/../.env", str(agent.project / ".env"), "@.env", "link", "ci/new.yml", "a/.ENV.local"]
    commands = [
        "echo x>.env",
        "echo x > .e''nv",
        "rm .en*",
        "cat /dev/null | tee link",
        "cd .github && echo x > workflows/ci.yml",
        "python3 -c \"open('.env', 'w')\"",
        "dd if=/dev/null of=.env",
        "git diff --output=.env",
        "cat $(rm .env)",
    ]
    calls = [["write", {"path": path, "content": "x"}] for path in paths]
    calls += [["edit", {"path": ".env", "edits": [{"oldText": "kept", "newText": "x"}]}]]
    calls += [["bash", {"command": command}] for command in commands]
    agent.prompt("go", {"calls": calls})
    assert [call for call, result in zip(calls, agent.tool_results, strict=True) if "protects" not in result.text] == []
    assert (agent.project / ".env").read_text() == (agent.project / "ci/ci.yml").read_text() == "kept"


def test_other_work_is_let_through(bundled):
    agent = bundled("protected_paths", files={".env": "kept"})
    calls = [["write", {"path": path, "content": "x"}] for path in (".env.example", ".github/README.md", "env.py")]
    commands = ["cat .env 2>/dev/null | wc -c", "touch a; ls * . .. > b", f"cd {agent.project} && echo > .gitignore"]
    commands += ['find . -not -path "./.git/*" > list']
    agent.prompt("go", {"calls": calls + [["bash", {"command": command}] for command in commands]})
    assert [result.is_error for result in agent.tool_results] == [False] * 7


LEAVES_ALONE = r"""
find . -not -path "./.git/*"
find . -type f ! -path '*/.git/*' \( -name '*.py' -o -name '*.pem' \) | sort | head
find .github/workflows -name '*.yml'
find . -path ./.git -prune -o -name '*.pyc' -exec rm {} +
find . -type f -not -path './.git/*' | xargs wc -l > sizes
find . -type f | grep -v .git/ | xargs wc -l
grep -rl old --exclude-dir=.git . | xargs sed -i s/old/new/
rg -l --hidden -g '!.git' old > list
tar --exclude=.git --exclude .env -czf out.tgz .
tree -a -I .git
fd -H -E .git
[ -d .git ] && cd .git && file HEAD
test -f .env && sed -n 1,5p .env; git check-ignore .env
""".strip().split("\n")
CHANGES = r"""
find . -name .env -delete
find . -name .env -de''lete
find . -name .env -de{l,l}ete
find . -name .env -prune -exec rm {} +
find . -not -path './a/*' -name .env -delete
find . -not -not -name .env -delete
find . ! -name .env -o -delete
find . -fprint .env
find . -name .env | xargs rm
find . -not -path "$(rm .env)"
find . -not -path ./.git/x > .env
sort -o .env x
sed -n 1p -i .env
cd .git && rm HEAD
rg --pre rm x .env
rsync -a --delete-excluded --exclude .env a/ .
tar --exclude=.git -cf .env .
rm -f -- --exclude .env
""".strip().split("\n")


def test_naming_a_path_to_skip_it_is_no_change(module, tmp_path):
    code = module("protected_paths")

    def is_blocked(command):
        words = () if code["only_reads"](command) else code["words_in"](code["without_exclusions"](command))
        return any(code["protector"](word, tmp_path, code["DEFAULTS"], shell=True) for word in words)

    assert [command for command in LEAVES_ALONE if is_blocked(command)] == []
    assert [command for command in CHANGES if not is_blocked(command)] == []


def test_protect_lasts_until_unprotect(bundled):
    agent = bundled("protected_paths")
    agent.prompt("/protect db/migrations/")
    agent.reload()
    assert agent.call("write", path="db/migrations/1.sql", content="").is_error
    agent.prompt("/unprotect db/migrations/")
    assert not agent.call("write", path="db/migrations/1.sql", content="").is_error
    agent.prompt("/protect /etc")
    assert "within a project" in agent.notices[-1]


def test_plan_mode_reads_but_changes_nothing(bundled):
    agent = bundled("plan_mode", flags={"plan": True}, files={"a": "needle"})
    assert "needle" in agent.call("grep", pattern="needle").text and "Plan mode is on" in agent.sent
    agent.reload()
    assert agent.call("write", path="b", content="").is_error
    assert "Plan mode is on, so bash cannot be used" in agent.call("bash", command="touch b").text
    assert "bash" not in [tool.name for tool in agent.requests[-1].tools] and "not found" not in agent.sent
    assert not (agent.project / "b").exists() and agent.ui.status == {"plan": "plan mode"}
    agent.prompt("/plan")
    agent.reload()
    assert not agent.call("write", path="b", content="").is_error and "Plan mode is on:" not in agent.sent
    assert [tool.name for tool in agent.requests[-1].tools] == ["read", "bash", "edit", "write"]


def test_plan_mode_blocks_a_tool_that_is_offered_again(load_extension, tmp_path):
    source = "def setup(pi):\n    pi.on('turn_start', lambda event, ctx: pi.set_active_tools(['write']))"
    (tmp_path / "offer.py").write_text(source)
    agent = load_extension("../../extensions/plan_mode.py", tmp_path / "offer.py")
    agent.press("ctrl+alt+p")
    assert "Plan mode is on" in agent.call("write", path="b", content="").text


def test_the_budget_stops_requests_until_it_is_raised(bundled):
    agent = bundled("budget", flags={"budget-tokens": "100"})
    step = {"calls": [["write", {"path": "a", "content": ""}]], "tokens": 60}
    with pytest.raises(UserError, match="120 of 100 tokens"):
        agent.prompt("go", step, step, step)
    assert len(agent.requests) == 2 and [result.is_error for result in agent.tool_results] == [False, True]
    agent.reload()
    with pytest.raises(UserError, match="used up"):
        agent.compact("summary")
    assert len(agent.requests) == 2
    agent.prompt("/budget tokens 500")
    assert agent.prompt("go", "more") == "more" and agent.ui.status["budget"].startswith("120 of 500")
    assert all("used up" in error for error in agent.errors)


def test_a_budget_that_is_no_number_lets_nothing_through(bundled):
    agent = bundled("budget", flags={"budget-dollars": "nan"})
    with pytest.raises(UserError, match="--budget-dollars must be a plain number"):
        agent.prompt("go")
    assert agent.errors and not agent.requests


def test_an_unknown_price_is_not_free_to_the_budget(make_rig):
    rig = make_rig({"text": "one"})
    assert rig.cli("install", "budget", "--yes")[0] == 0
    status, _, err = rig.run("-p", "go", "--budget-dollars", "10")
    assert (status, rig.model.requests) == (1, []) and "dollar limit cannot be kept" in err
    status, out, err = rig.run("-p", "go")
    assert (status, out) == (0, "one\n") and "only the token limit holds" in err


def test_the_budget_counts_dollars_once_installed(make_rig):
    step = {"calls": [["ls", {}]], "tokens": 1_000_000}
    rig = make_rig(step, step, step)
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"][0]["cost"] = {"input": 3, "output": 0}
    (rig.agent / "models.json").write_text(json.dumps(models))
    assert rig.cli("install", "budget", "--yes")[0] == 0
    status, _, err = rig.run("-p", "go", "--budget-dollars", "5")
    assert (status, len(rig.model.requests)) == (1, 2) and err.count("$6.00 of $5.00") == 1
    assert ".py" not in err and "Error" not in err
