"""Review this project's extensions and settings, and save your answer."""

from pi_core.errors import UserError
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore, add_answers
from pi_sandbox.trust import decisions
from pi_sandbox.trust.consent import Question

_OUTCOMES = {"no": "Not trusted.", "free": "Trusted, with the free powers only.", "asked": "Trusted, as asked."}


def main(argv: list[str]) -> int:
    parser = parser_for("trust", __doc__)
    answers = add_answers(parser)
    answers.add_argument("--no", dest="answer", action="store_const", const="no", help="answer: no")
    answers.add_argument("--forget", action="store_true", help="drop every answer about this project")
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        if arguments.forget:
            _forget(store)
            return 0
        candidates = []
        for found in (part for whole in store.extensions() for part in store.saved.enabled_part(whole)):
            if found.origin == "project" and not (found.server and not found.server.enabled):
                try:
                    candidates.append(store.read(found))
                except UserError as error:
                    say(str(error))
        say(_OUTCOMES[store.settle(Question(store.places, store.policy, candidates, project=True), arguments)])
    return 0


def _forget(store: TrustStore) -> None:
    folder = f"{store.places.project}/.pi/extensions/", f"{store.places.project}/.pi/mcp.json#"
    with decisions.editing(store.places) as saved:
        saved.projects.pop(str(store.places.project), None)
        saved.extensions = {key: decision for key, decision in saved.extensions.items() if not key.startswith(folder)}
    store.audit.record("grant", None, "the answers about the project were forgotten")
    say("Forgotten. You will be asked again.")
