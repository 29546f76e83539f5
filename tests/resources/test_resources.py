import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, strategies
from rich.color import Color

from pi_core import files
from pi_core.agent.system_prompt import build_system_prompt, prompt_options
from pi_core.errors import UserError
from pi_core.events import ResourcesDiscoverResult
from pi_core.resources import source
from pi_core.resources.loader import ResourceOptions, load_resources
from pi_core.resources.templates import split_arguments
from pi_core.resources.themes import choose_theme
from pi_core.settings import load_settings
from pi_core.tool import ToolSpec
from rig import text_of, write

READ = ToolSpec("read", "", {}, prompt_snippet="Shows a file", prompt_guidelines=("Page through long files.",))


def skill(name, description="Does things", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\nBody of {name}\n"


class Site:
    def __init__(self, root):
        self.root, self.home, self.project = root, root / "home", root / "work/project"
        self.agent = self.home / ".pi/agent"
        self.project.mkdir(parents=True)

    def load(self, trusted=True, **options):
        settings = load_settings(self.agent, None)
        return load_resources(self.project, self.agent, settings, ResourceOptions(**options), trusted)

    def prompt(self, resources):
        return build_system_prompt(self.project, resources, [READ])


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Site(tmp_path.resolve())


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_context_files_load_outermost_first_and_without_trust(site):
    write(site.agent / "AGENTS.md", "user")
    write(site.project.parent / "CLAUDE.md", "\ufeffparent\r\nline")
    write(site.project / "AGENTS.md", "shadowed")
    write(site.project / "AGENTS.override.md", "project")
    assert [file.content for file in site.load(trusted=False).context_files] == ["user", "parent\nline", "project"]
    assert site.load(no_context_files=True).context_files == []


def test_system_prompt_files_need_trust_and_yield_to_flags(site):
    for folder, owner in ((site.agent, "user"), (site.project / ".pi", "project")):
        write(folder / "SYSTEM.md", f"{owner} system")
        write(folder / "APPEND_SYSTEM.md", f"{owner} more")
    write(site.project / "extra.txt", "from a file")
    assert site.prompt(site.load(trusted=False)).startswith("user system\n\nuser more\n\n")
    assert site.prompt(site.load()).startswith("project system\n\nproject more\n\n")
    flagged = site.load(system_prompt="typed", append_system_prompt=["extra.txt", "long " * 2000])
    assert site.prompt(flagged).startswith("typed\n\nfrom a file\n\nlong")


def test_the_prompt_lists_tools_and_the_skills_that_the_model_may_pick(site):
    write(site.agent / "skills/a/SKILL.md", skill("a", "Use </description> & more"))
    write(site.agent / "skills/b/SKILL.md", skill("by-hand", more="disable-model-invocation: true\n"))
    resources = site.load()
    prompt = site.prompt(resources)
    assert "- read: Shows a file" in prompt and "- Page through long files." in prompt
    assert "Use &lt;/description&gt; &amp; more" in prompt and str(site.agent / "skills/a/SKILL.md") in prompt
    assert "Body of a" not in prompt and "by-hand" not in prompt
    assert "<skill>" not in build_system_prompt(site.project, resources, [])
    assert resources.expand("/skill:by-hand do\nit").endswith("Body of by-hand\n</skill>\n\ndo\nit")
    assert [item["name"] for item in prompt_options(site.project, resources, [READ])["skills"]] == ["a", "by-hand"]


def test_the_prompt_names_pages_that_exist(site):
    folder, pages = re.search(r"itself is in (\S+)\. (.*)", site.prompt(site.load())).groups()
    assert set(os.listdir(folder)) > set(re.findall(r"\w+\.md", pages)) > {"api.md"}


def test_where_skills_are_found(site):
    (site.project.parent / ".git").mkdir()
    places = {
        "project": site.project / ".pi/skills/group/deep/SKILL.md",
        "repository": site.project.parent / ".agents/skills/r/SKILL.md",
        "loose": site.agent / "skills/loose.md",
        "shared": site.home / ".agents/skills/s/SKILL.md",
        "listed": site.home / "mine/SKILL.md",
        "flag": site.root / "flag/SKILL.md",
        "above-the-repository": site.root / ".agents/skills/x/SKILL.md",
        "inside-a-skill": site.project / ".pi/skills/group/deep/more/SKILL.md",
        "dependency": site.agent / "skills/node_modules/x/SKILL.md",
        "excluded": site.agent / "skills/old-one/SKILL.md",
        "kept": site.agent / "skills/old-two/SKILL.md",
        "removed": site.agent / "skills/gone/SKILL.md",
    }
    for name, path in places.items():
        write(path, skill(name))
    write(site.agent / "skills/README.md", "About my skills")
    entries = ["~/mine", "!old-*", "+skills/old-two", "-skills/gone"]
    write(site.agent / "settings.json", json.dumps({"skills": entries}))
    own = {"loose", "shared", "listed", "kept"}
    assert set(site.load(trusted=False).skills) == own
    assert set(site.load().skills) == own | {"project", "repository"}
    assert set(site.load(no_skills=True, skills=[str(site.root / "flag")]).skills) == {"flag"}
    assert site.load().problems == []


def test_the_first_of_two_with_one_name_wins_and_the_other_is_reported(site):
    write(site.agent / "prompts/review.md", "user")
    write(site.project / ".pi/prompts/review.md", "project")
    resources = site.load()
    assert resources.expand("/review") == "project"
    assert str(site.agent / "prompts/review.md") in resources.problems[0]


@pytest.mark.parametrize(
    ("body", "typed", "expected"),
    [
        ("$1|$2|$3|$0", "a 'b c'", "a|b c||"),
        ("$@|$ARGUMENTS", 'a\n"b  c"', "a b  c|a b  c"),
        ("${1:-x}|${2:-y z}|${@:-w}", "a", "a|y z|a"),
        ("${@:2}|${@:2:1}|${@:0:1}|${@:9}|${@:1:0}", "a b c", "b c|b|a||"),
        ("$1 $2", "$2 \\1", "$2 \\1"),
        ("$1|$2|$3", "doesn't \"open end", "doesn't|\"open|end"),
        ("$1", r'"the \"fast\" \path"', r'the "fast" \path'),
        ("$HOME ${x} $", "a", "$HOME ${x} $"),
    ],
)
def test_template_arguments(site, body, typed, expected):
    write(site.agent / "prompts/t.md", body)
    assert site.load().expand(f"/t {typed}") == expected


@given(strategies.lists(strategies.text("ab \"'\n", max_size=6), max_size=5))
def test_any_arguments_can_be_quoted(arguments):
    assert split_arguments(" ".join('"' + text.replace('"', '\\"') + '"' for text in arguments)) == arguments


def test_other_text_is_not_expanded(site):
    write(site.agent / "prompts/t.md", "body")
    for text in ("/", "/ t", " /t", "/tt", "/skill:t", "t"):
        assert site.load().expand(text) == text


def test_a_template_cannot_multiply_its_arguments_without_bound(site):
    write(site.project / ".pi/prompts/t.md", "$@" * 1_000)
    with pytest.raises(UserError, match="over 16 MB"):
        site.load().expand("/t " + "x" * 20_000)


def test_frontmatter_as_people_save_it(site):
    text = '\ufeff--- \r\ndescription: >\r\n  Café\r\n  menu\r\nmeta:\r\n  description: no\r\nargument-hint: "[x]"\r\n'
    write(site.agent / "prompts/t.md", text + "---\r\n\r\nOne\r\nTwo\r\n")
    template = site.load().templates["t"]
    assert (template.description.strip(), template.argument_hint, template.body) == ("Café menu", "[x]", "One\nTwo")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (skill("x", "Use when: asked"), "line 3: the frontmatter is not valid YAML"),
        ("No frontmatter", "has no description"),
        (skill("x", more="a: " + "[" * 50 + "]" * 50 + "\n"), "levels"),
        (skill("x", more="a: [" + "1," * 5_000 + "]\n"), "items"),
        (skill("x", "x" * 20_000), "characters"),
        (skill("x") + "x" * 2**20, "larger than 1 MB"),
    ],
    ids=["yaml", "bare", "deep", "wide", "long", "large"],
)
def test_a_bad_skill_is_reported_and_the_others_load(site, text, cause):
    write(site.project / ".pi/skills/bad/SKILL.md", text)
    write(site.project / ".pi/skills/good/SKILL.md", skill("good"))
    resources = site.load()
    [problem] = resources.problems
    assert list(resources.skills) == ["good"]
    assert cause in problem and "bad/SKILL.md" in problem and problem.isprintable()


@pytest.mark.parametrize(
    ("written", "name"),
    [("PDF Tools", "pdf-tools"), ('"Cafe\u0301 / menu\\e[2J"', "café-menu"), ("🙂", "folder"), ("x" * 70, "x" * 64)],
)
def test_a_title_becomes_a_name_that_can_be_typed(site, written, name):
    write(site.agent / "skills/folder/SKILL.md", skill(written))
    resources = site.load()
    assert (list(resources.skills), resources.problems) == ([name], [])


@pytest.mark.parametrize("name", ["AGENTS.md", ".pi/SYSTEM.md", ".pi/skills/s/SKILL.md"])
def test_a_stray_byte_costs_one_character_and_utf16_is_refused(site, name):
    write(path := site.project / name, "")
    text = skill("s", "Don’t push")
    path.write_bytes(text.encode("cp1252"))
    resources = site.load()
    assert "Don\ufffdt push" in site.prompt(resources)
    assert [f"{name}, line 3" in problem for problem in resources.problems] == [True]

    path.write_bytes(text.encode("utf-16"))
    resources = site.load()
    assert "\0" not in site.prompt(resources) and "Save it as UTF-8" in resources.problems[0]


def test_yaml_aliases_and_tags_are_not_acted_on(site):
    levels = "".join(f"l{n + 1}: &l{n + 1} {{<<: [*l{n}, *l{n}]}}\n" for n in range(16))
    tag = f"run: !!python/object/apply:os.mkdir [{site.root}/ran]\n"
    write(site.project / ".pi/skills/x/SKILL.md", skill("x", more="l0: &l0 {a: b}\n" + levels + tag))
    assert site.load().skills["x"].description == "Does things"
    assert not (site.root / "ran").exists()


PROJECT_FILES = [
    "AGENTS.md",
    ".pi/SYSTEM.md",
    ".pi/APPEND_SYSTEM.md",
    ".pi/prompts/x.md",
    ".pi/skills/x/SKILL.md",
    ".agents/skills/x/SKILL.md",
]


@pytest.mark.parametrize("name", PROJECT_FILES)
@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("docs/x.md", None),
        ("../project-2/x.md", "leads out of"),
        (".git/x.md", ".git folder"),
        ("pipe.md", "regular"),
        (".env", "another kind"),
    ],
)
def test_a_link_in_a_project_leads_only_to_its_own_files(site, name, target, cause):
    if target == "pipe.md":
        os.mkfifo(site.project / target)
    else:
        write(site.project / target, skill("x", "DECOY") + "DECOY")
    link(site.project / name, site.project / target)
    resources = site.load()
    assert ("DECOY" in site.prompt(resources) + resources.expand("/x")) == (cause is None)
    assert [cause in problem for problem in resources.problems] == ([True] if cause else [])


def test_linked_folders_and_listed_paths_stay_in_the_project_but_the_users_may_go_anywhere(site):
    write(site.root / "outside/x.md", "DECOY")
    link(site.project / ".pi/prompts", site.root / "outside")
    link(site.project / "named", site.root / "outside")
    write(
        site.project / ".pi/settings.json", json.dumps({"prompts": ["../../../outside", f"{site.root}/outside/x.md"]})
    )
    resources = site.load(prompt_templates=["named"])
    assert resources.templates == {} and len(resources.problems) == 4
    link(site.agent / "prompts", site.root / "outside")
    assert site.load().expand("/x") == "DECOY"


def test_a_link_swapped_in_after_the_check_is_not_followed(site, monkeypatch):
    write(site.project / "docs/x.md", "inside")
    write(site.root / "outside/x.md", "DECOY")
    confine = files.confine

    def check_then_swap(path, root):
        real = confine(path, root)
        (site.project / "docs").rename(site.project / "old")
        link(site.project / "docs", site.root / "outside")
        return real

    monkeypatch.setattr(files, "confine", check_then_swap)
    with pytest.raises(UserError, match="Cannot read"):
        files.read_text(site.project / "docs/x.md", root=site.project)


def test_loops_and_crowds_end_and_leave_the_users_files_alone(site, monkeypatch):
    monkeypatch.setattr(source, "MAX_ENTRIES", 30)
    for number in range(5):
        link(site.project / f".pi/skills/loop{number}", ".")
    for number in range(40):
        write(site.project / f".pi/prompts/p{number}.md", "x")
    write(site.agent / "prompts/mine.md", "x")
    resources = site.load()
    [problem] = resources.problems
    assert list(resources.templates) == ["mine"] and "over 30 files" in problem


def test_an_extension_adds_only_what_is_in_its_root(site):
    root = site.root / "extension"
    write(root / "prompts/good.md", "good")
    write(root / "skills/s/SKILL.md", skill("s"))
    write(site.root / "secret.md", "DECOY")
    link(root / "prompts/linked.md", site.root / "secret.md")
    prompts = [f"{root}/prompts", f"{root}/../secret.md", "a\0b", "x" * 10_000]
    resources = site.load()
    for _ in range(2):
        resources.add(ResourcesDiscoverResult(skill_paths=[f"{root}/skills"], prompt_paths=prompts), lambda _: root)
    assert (list(resources.templates), list(resources.skills), len(resources.problems)) == (["good"], ["s"], 4)


def test_theme_colours_in_every_form(site):
    colors = {"accent": "a", "text": "", "dim": 244, "error": "#F0a", "success": "oklch(62.8% 0.2577 29.23)"}
    colors |= {"warning": "okhsl(142.5 100% 84.45%)", "muted": "oklch(0.5 9 0deg)", "newToken": "?"}
    theme = {"name": "mine", "appearance": "light", "vars": {"a": "b", "b": "#102030"}, "colors": colors}
    write(site.agent / "themes/mine.json", json.dumps(theme))
    themes = site.load().themes
    mine = themes["mine"].colors
    assert [mine[token] for token in list(colors)[:4]] == ["#102030", "default", "color(244)", "#ff00aa"]
    assert (mine["success"], mine["warning"]) == ("#ff0000", "#00ff00")
    assert mine["mdLink"] == themes["light"].colors["mdLink"]
    assert all(Color.parse(color) for theme in themes.values() for color in theme.colors.values())
    assert choose_theme(themes, "mine/dark", {"COLORFGBG": "0;15"}).name == "mine"
    assert choose_theme(themes, "mine/dark", {}).name == choose_theme(themes, "system", {}).name == "dark"


@pytest.mark.parametrize(
    ("value", "cause"), [("loop", "circle"), ("red on blue link x", "neither a colour"), (256, "<= 255")]
)
def test_a_bad_theme_is_reported(site, value, cause):
    theme = {"name": "t", "vars": {"loop": "loop"}, "colors": {"accent": value}}
    write(site.project / ".pi/themes/t.json", json.dumps(theme))
    resources = site.load()
    assert "t" not in resources.themes and cause in resources.problems[0]


def test_yaml_is_imported_only_for_frontmatter(site):
    code = f"""
import sys
from pi_core.resources.loader import *
load_resources(Path({str(site.project)!r}), Path({str(site.agent)!r}), Settings(), ResourceOptions(), True)
print("yaml" in sys.modules)"""
    write(site.agent / "prompts/plain.md", "No frontmatter")
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"


def test_a_real_extension_adds_skills_but_not_through_a_link_or_from_git(rig):
    source = """
        from pathlib import Path

        def setup(pi):
            @pi.on("resources_discover")
            def discover(event, ctx):
                return {"skill_paths": [".git", str(Path(__file__).parent / "skills")]}
        """
    path = rig.extension("kit/__init__.py", source)
    write(path.parent / "skills/release/SKILL.md", skill("release"))
    write(rig.project / ".git/SKILL.md", skill("DECOY"))
    write(rig.home / "private/SKILL.md", skill("DECOY"))
    link(path.parent / "skills/linked", rig.home / "private")
    status, _, err = rig.run("-p", "/skill:release now")
    system, prompt = map(text_of, rig.bodies()[0]["messages"])
    assert status == 0 and ".git folder" in err and "leads out of" in err and "DECOY" not in system
    assert "<name>release</name>" in system and prompt.endswith("Body of release\n</skill>\n\nnow")
