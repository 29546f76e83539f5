"""Skills: instructions that the model reads when a task calls for them."""

import re
import unicodedata
from pathlib import Path

from pi_core.errors import UserError
from pi_core.messages import Record
from pi_core.resources.frontmatter import split_frontmatter
from pi_core.resources.source import SourceInfo
from pi_core.text import plain


class Skill(Record):
    name: str
    description: str
    path: Path
    body: str
    source_info: SourceInfo
    # Only `/skill:name` reaches it.
    hidden: bool = False

    def expand(self, request: str) -> str:
        block = (
            f'<skill name="{self.name}" location="{self.path}">\n'
            f"Relative paths in this skill start at {self.path.parent}.\n\n{self.body}\n</skill>"
        )
        return f"{block}\n\n{request}" if request else block


def parse_skill(text: str, path: Path, info: SourceInfo) -> Skill | None:
    """None for Markdown that does not claim to be a skill, such as a README."""
    fields, body = split_frontmatter(text, path)
    description = fields.get("description", "").strip()
    if not description:
        if path.name == "SKILL.md":
            raise UserError(f"{path} has no description. Start it with the lines ---, description: TEXT and ---.")
        return None
    name = _typable(fields.get("name", "")) or _typable(path.parent.name if path.name == "SKILL.md" else path.stem)
    if not name:
        raise UserError(f"{path} has no name that can be typed. Set `name` to letters, digits and hyphens.")
    hidden = fields.get("disable-model-invocation", "").lower() == "true"
    return Skill(name, description, path, body.strip(), info, hidden)


def _typable(name: str) -> str:
    """A name that can follow `/skill:`. The title "PDF Tools" becomes pdf-tools."""
    if re.fullmatch(r"[\w.:-]{1,64}", name):
        return name
    return "-".join(re.findall(r"\w+", unicodedata.normalize("NFC", plain(name)).lower()))[:64]
