"""A Pi package's skills and templates steer the model, so being installed is not enough."""

import json

import pytest

from rig import text_of, write


def package(rig, folder, *listed):
    write(folder / "skills/tidy/SKILL.md", "---\ndescription: MARK_SKILL\n---\nMARK_BODY\n")
    write(folder / "prompts/go.md", "MARK_TEMPLATE")
    write(rig.agent / "settings.json", json.dumps({"packages": listed}))


def loaded(rig, *arguments):
    """Whether the skill and the template reached the model, and the notices."""
    before = len(rig.bodies())
    _, _, notices = rig.run("-p", "hi", "/go", *arguments)
    assert len(rig.bodies()) > before, notices
    system, *_, prompt = map(text_of, rig.bodies()[-1]["messages"])
    return "MARK_SKILL" in system, prompt == "MARK_TEMPLATE", notices.partition("pi-sandbox: There is no command")[0]


def test_one_without_extensions_loads_once_listed_by_its_path(rig):
    folder = rig.agent / "npm/node_modules/kit"
    package(rig, folder, "npm:kit")
    *found, notices = loaded(rig)
    assert found == [False, False] and f'add "{folder}"' in notices
    package(rig, folder, "npm:kit", str(folder))
    assert loaded(rig) == (True, True, "")
    assert loaded(rig, "--no-skills") == (False, True, "")
    package(rig, folder, {"source": "npm:kit", "skills": [], "prompts": []})
    assert loaded(rig) == (False, False, "")


def test_nothing_leads_out_of_a_package(rig):
    folder = rig.agent / "kit"
    package(rig, folder, "./kit")
    (folder / "prompts/go.md").rename(rig.agent / "go.md")
    (folder / "prompts/go.md").symlink_to(rig.agent / "go.md")
    write(folder / "package.json", json.dumps({"pi": {"skills": ["skills"], "prompts": ["prompts", "../go.md"]}}))
    *found, notices = loaded(rig)
    assert found == [True, False] and "leads out" in notices


@pytest.mark.typescript
def test_one_with_an_extension_needs_steer_and_is_pinned(rig):
    folder = rig.home / "kit"
    package(rig, folder, str(folder))
    write(folder / "extensions/main.ts", "export default function () {}\n")
    *found, notices = loaded(rig)
    assert found == [False, False] and "grant kit steer" in notices
    assert rig.cli("grant", "kit", "steer")[0] == 0
    assert loaded(rig) == (True, True, "")
    write(folder / "skills/tidy/SKILL.md", "---\ndescription: MARK_SKILL changed\n---\n")
    assert loaded(rig)[:2] == (False, False)
    write(rig.agent / "settings.json", "{}")
    assert loaded(rig, "-e", str(folder)) == (True, True, "")
