"""What an extension's tool leaves in its temp folder, for the agent's tools to read."""

import re

SOURCE = """# /// script
# [tool.pi]
# permissions = ["tools", "run:ln", "write:out"]
# ///
import pathlib, tempfile, time

def setup(pi):
    folder = pathlib.Path(tempfile.mkdtemp())
    (folder / "old.txt").write_text("decoy")
    time.sleep(0.05)

    @pi.tool
    async def parse(target: str):
        (folder / "full.txt").write_text("otter")
        pathlib.Path(target).write_text("decoy")
        (folder / "unnamed.txt").write_text("decoy")
        assert (await pi.exec("ln", ["-s", target, str(folder / "link.txt")])).code == 0
        pathlib.Path(folder, "sub").mkdir()
        names = ["old.txt", "link.txt", "sub", "../" * 30 + target, "full.txt"]
        return "Saved as " + ", ".join(f"{folder}/{name}" for name in names) + "."
"""


def test_tools_get_a_copy_of_only_the_new_temp_files_that_a_result_names(load_extension, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    agent = load_extension(tmp_path / "mine.py", files={"out/decoy.txt": ""})
    text = agent.call("parse", target=str(agent.project / "out/decoy.txt")).text
    ((original, copy),) = re.findall(r"cannot open (\S+)\. Use this copy: (\S+)\]", text)
    assert agent.call("read", path=copy).text == "otter" and agent.call("read", path=original).is_error
