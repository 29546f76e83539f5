"""A session of any length reaches a worker in pages."""

import pytest

PYTHON = """
def setup(pi):
    pi.command("add")(lambda args, ctx: pi.append_entry("n", args))

    @pi.command("list")
    async def show(args, ctx):
        for entries in (await ctx.session_manager.get_branch(), await ctx.session_manager.get_entries()):
            ctx.ui.notify("".join(entry.data for entry in entries if entry.type == "custom"))
"""
TYPESCRIPT = """
export default function (pi) {
  pi.registerCommand("add", { handler: async (args) => pi.appendEntry("n", args) });
  pi.registerCommand("list", { handler: async (args, { ui, sessionManager }) => {
    for (const entries of [sessionManager.getBranch(), sessionManager.getEntries()])
      ui.notify(entries.splice(0).filter((entry) => entry.type === "custom").map((entry) => entry.data).join(""));
  } });
}
"""


@pytest.mark.parametrize(
    ("name", "source"),
    [
        pytest.param("pages.py", PYTHON, id="py"),
        pytest.param("pages.ts", TYPESCRIPT, id="ts", marks=pytest.mark.typescript),
    ],
)
def test_a_worker_gets_every_entry_once(load_extension, monkeypatch, tmp_path, name, source):
    monkeypatch.setattr("pi_sandbox.host.requests.session.PAGE_BYTES", 150)
    (tmp_path / name).write_text(source)
    agent = load_extension(tmp_path / name)

    def after(letters):
        for letter in letters:
            agent.prompt(f"/add {letter}")
        agent.prompt("/list")
        return agent.notices[-2:]

    assert after("abcde") == ["abcde", "abcde"]
    assert after("") == ["abcde", "abcde"]
    assert after("fg") == ["abcdefg", "abcdefg"]
    agent.go_to(next(entry.id for entry in agent.entries if getattr(entry, "data", None) == "b"))
    assert after("xy") == ["abxy", "abcdefgxy"]
    agent.new_session()
    assert after("z") == ["z", "z"]
