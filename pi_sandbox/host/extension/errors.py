"""Why a call to a worker got no answer."""


class NoAnswer(Exception):
    """A deadline passed, or the worker is dead or out of reach."""


class Quarantined(NoAnswer):
    def __init__(self) -> None:
        super().__init__("is quarantined; /reload starts it again")


class Replaced(NoAnswer):
    """The worker made way for one with a new file grant. `repeatable` says that the call had not acted yet."""

    def __init__(self, *, repeatable: bool) -> None:
        super().__init__("was restarted to get the access that it was just granted; try again")
        self.repeatable = repeatable
