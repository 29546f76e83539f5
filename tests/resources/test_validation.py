"""What is said about a wrong value in a JSON file."""

import pytest

from pi_core.errors import UserError
from pi_core.files import parse_json
from pi_core.providers.config import ModelsFile
from pi_core.settings import Settings


@pytest.mark.parametrize(
    ("text", "shape", "words"),
    [
        (
            '{"providers": {"a": {}, "b.c": {"models": [{"id": "x"}, {"id": "y", "maxTokens": "9"}]}}}',
            ModelsFile,
            "got `str` at providers.b.c.models[1].maxTokens. Correct it.",
        ),
        ('{"steeringMode": "All"}', Settings, "at steeringMode. Write one of: all, one-at-a-time."),
        ("[]", Settings, "got `array`. Correct it."),
    ],
)
def test_the_entry_and_the_choices_are_named(text, shape, words):
    with pytest.raises(UserError) as caught:
        parse_json(text, shape, "the file")
    assert str(caught.value).startswith("the file: ") and str(caught.value).endswith(words)
