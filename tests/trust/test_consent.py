import os
import stat

import pytest

from pi_core.errors import UserError
from pi_core.events import ProjectTrustResult
from pi_sandbox.trust import decisions, first_need
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import load_policy

ASKED, FREE, NO = "Yes, as", "Yes, with", "No"


def test_with_nobody_to_ask_nothing_loads(world):
    world.project("x.py", "steer")
    world.write("home/.pi/agent/trust.json", f'{{"{world.places.project}": true}}')
    assert world.admit(grants=["x=steer"]) == {} and not world.trusted
    assert "pi-sandbox trust" in world.said


@pytest.mark.parametrize(("answer", "held"), [(ASKED, {"a": ["steer"], "b": []}), (FREE, {"a": [], "b": []}), (NO, {})])
def test_one_question_and_its_answer_is_kept(world, answer, held):
    world.project("a.py", "steer")
    world.project("b.py")
    assert world.held([answer]) == world.held([]) == world.held() == held
    assert world.trusted == (answer != NO) and not world.said
    assert not (world.places.agent_dir / "trust.json").exists()


def test_the_question_is_in_plain_words_with_the_risks(world):
    world.project("a.py", "read:.", "net:a.test", extra="timeout = 60")
    world.write("project/.pi/SYSTEM.md", "x")
    assert world.admit([None]) == {}
    text = world.person.dialogs[0].message
    for words in ("HTTP requests to a.test", "send the conversation out", "send the files", "60 seconds", "SYSTEM.md"):
        assert words in text
    assert list(world.admit([ASKED])) == ["a"]  # Dismissing saved nothing.


@pytest.mark.parametrize("path", [".pi/settings.json", ".pi/skills/a/SKILL.md", ".agents/skills/a/SKILL.md"])
def test_other_files_need_trust_too(world, path):
    world.admit([])
    world.write(f"project/{path}", "{}")
    world.admit(["Yes"])
    assert world.trusted


def test_a_change_asks_again_and_shows_what_changed(world):
    world.project("a/__init__.py", "steer")
    world.project("a/old.py")
    world.project("same.py", "tools")
    world.admit([ASKED])
    world.project("a/__init__.py", "steer", "rewrite")
    world.project("a/old.py").rename(world.places.project / ".pi/extensions/a/new.py")
    assert world.held() == {"same": ["tools"]}
    assert "has changed" in world.said
    assert world.held([NO]) == world.held([]) == {"same": ["tools"]} and world.trusted
    assert world.held([ASKED], ask_again=True) == {"a": ["steer", "rewrite"], "same": ["tools"]}
    world.project("a/__init__.py", "steer", "rewrite", "model")
    world.project("a/new.py").rename(world.places.project / ".pi/extensions/a/newer.py")
    world.admit([FREE])
    text = world.person.dialogs[0].message
    assert "__init__.py edited, new.py removed, newer.py added" in text
    assert text.count("NEW: ") == 1 and "same" not in text


def test_longer_deadlines_and_stopping_need_consent(world):
    world.project("slow.py", extra='timeout = 60\n# on_failure = "stop"')
    world.project("quick.py", extra="timeout = 2")

    def terms(*answers, **options):
        return [(plan.timeout, plan.on_failure) for plan in world.admit(list(answers), **options).values()]

    assert terms(approve=True) == terms(FREE) == [(2, None), (10, None)]
    assert terms(timeout=20) == [(2, None), (20, None)]
    assert terms(grants=["slow=timeout:30,on_failure:stop"]) == [(2, None), (30, "stop")]
    assert terms(ASKED, ask_again=True) == [(2, None), (60, "stop")]


@pytest.mark.parametrize("edit", ["steer", "not a permission"])
def test_an_approved_guard_that_changes_or_breaks_stops_start_up(world, edit):
    world.project("guard.py", extra='on_failure = "stop"')
    world.admit([ASKED])
    world.project("guard.py", edit)
    with pytest.raises(UserError, match="extensions disable guard"):
        world.admit()
    assert world.admit(approve=False) == {}


def test_a_pinned_grant_does_not_follow_changed_code_to_the_command_line(world):
    world.project("x.py", "env:A")
    world.admit([ASKED])
    path = world.project("x.py", "env:A", "steer")
    assert world.held(extensions=[str(path)]) == {"x": ["steer"]}


def test_approve_gives_the_free_powers_alone_and_saves_nothing(world):
    world.project("x.py", "steer", "rewrite")
    assert world.held([], approve=True, grants=["x=tools"]) == {"x": ["tools"]}
    assert not decisions.grants_file(world.places).exists()
    world.admit([ASKED])
    assert world.held(approve=True) == {"x": []}
    assert world.held(approve=False) == {} and not world.trusted


def test_a_verdict_comes_before_saved_decisions_and_grants_nothing(world):
    yes, no = ProjectTrustResult(trusted="yes"), ProjectTrustResult(trusted="no")
    world.project("x.py", "steer")
    assert world.held([], verdict=yes) == {"x": []}
    assert world.held([ASKED], verdict=ProjectTrustResult(trusted="undecided")) == {"x": ["steer"]}
    assert world.held([], verdict=no) == {}
    assert world.held([], verdict=yes) == {"x": ["steer"]}
    world.project("x.py", "steer", "tools")
    assert world.held([], verdict=yes) == {"x": []}


def test_a_remembered_verdict_holds_for_those_bytes(world):
    world.project("x.py", "steer")
    world.admit(verdict=ProjectTrustResult(trusted="yes", remember=True))
    assert world.held() == {"x": []}
    world.project("x.py", "tools")
    assert world.held() == {}


def test_an_own_extension_inside_the_project_needs_consent_for_the_lower_rows(world):
    def held(answers, *permissions):
        world.project("x.py", *permissions).rename(world.places.project / "x.py")
        return world.held(answers, extensions=["x.py"])["x"]

    assert held(None, "steer", "read:src") == ["steer"]
    assert "lacks read:src" in world.said
    assert held(["Yes"], "steer", "read:src") == ["steer", "read:src"]
    assert held([], "tools", "read:src") == ["tools", "read:src"]
    assert held([NO], "read:src", "env:A") == held([], "read:src", "env:A") == ["read:src"]


def test_a_link_into_the_project_is_inside_it(world):
    world.user("outside.py", "env:A")
    target = world.project("x.py", "env:A").rename(world.places.project / "x.py")
    (world.places.agent_dir / "extensions/linked.py").symlink_to(target)
    assert world.held() == {"linked": [], "outside": ["env:A"]}


def test_a_granted_path_cannot_be_turned_into_a_link(world):
    world.project("x.py", "read:docs", "read:src")
    (world.places.project / "docs").symlink_to(world.write("project/.env", "decoy"))
    assert world.held([ASKED]) == {"x": ["read:src"]}
    assert "it is a link to" in world.said


@pytest.mark.parametrize(
    ("grant", "message"), [("x", "NAME=PERM"), ("x=stear", "not a perm"), ("y=steer", "here are: x")]
)
def test_a_bad_grant_flag(world, grant, message):
    world.project("x.py")
    with pytest.raises(UserError, match=message):
        world.admit(grants=[grant])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"version": 1,\n"projects": {,}}', ":3: not valid JSON"),
        ('{\n"version": 2}', ":2: version"),
        ('{"version": 1,\n"extensions": {"/x.py": {"granted": [\n"stear"]}}}', ":3: 'stear'"),
    ],
)
def test_a_bad_grants_file_is_reported_and_kept(world, text, message):
    path = world.write(decisions.grants_file(world.places), text)
    with pytest.raises(UserError, match=f"grants.json{message}"), decisions.editing(world.places):
        pass
    with pytest.raises(UserError, match=f"grants.json{message}"):
        world.admit()
    assert path.read_text() == text


def test_the_grants_file_is_private_and_loses_no_edit(world):
    from concurrent.futures import ThreadPoolExecutor

    def edit(number):
        with decisions.editing(world.places) as saved:
            saved.disabled.append(os.fsdecode(b"\xff%d" % number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, range(20)))
    assert len(set(decisions.load(world.places).disabled)) == 20
    assert stat.S_IMODE(decisions.grants_file(world.places).stat().st_mode) == 0o600


def answer_at_need(world, plan, permission, allowed):
    audit = Audit(world.places)
    try:
        return first_need.save(plan, permission, allowed, world.places, audit)
    finally:
        audit.close()


def test_an_answer_at_first_need_holds_for_the_same_bytes(world):
    path = world.project("x.py")
    plan = world.admit(["Yes"])["x"]
    assert plan.asks and answer_at_need(world, plan, "tools", True) and answer_at_need(world, plan, "run:git", False)
    again = world.admit()["x"]
    assert (list(again.permissions), list(again.refused)) == (["tools"], ["run:git"])
    path.write_text("# changed")
    assert not world.admit(["Yes"])["x"].permissions
    assert not answer_at_need(world, plan, "steer", True), "the old code's yes must not reach the new"
    assert not answer_at_need(world, world.admit(approve=True)["x"], "steer", True)
    assert not world.admit()["x"].permissions


def test_the_policy_caps_what_is_asked_at_first_need(world):
    world.policy('allowed_hosts = ["*.a.test"]')
    world.user("mine.py")
    world.user("declared.py", "tools")
    plans = world.admit()
    assert plans["mine"].asks and not plans["declared"].asks
    hosts = ("x.a.test", "*.x.a.test", "*.a.test", "*.test", "*", "no host")
    askable = [not first_need.why_not(plans["mine"], f"net:{host}", load_policy(), world.places) for host in hosts]
    assert askable == [True, True, True, False, False, False]
    assert answer_at_need(world, plans["mine"], "net:x.a.test", True)
    assert "net:x.a.test" in world.admit()["mine"].permissions
