"""From the name that a person types to a provider and a model's id."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, cast, get_args

from pi_core.errors import UserError
from pi_core.model import ThinkingLevel
from pi_core.providers import catalog
from pi_core.providers.provider import Provider
from pi_core.providers.remote import NO_SUBSCRIPTIONS, ExtensionProvider
from pi_core.text import one_line

Providers = Mapping[str, Provider]
# JavaScript's localeCompare, by which Pi finds the newest id, puts punctuation in this order, before digits.
_COLLATION = {ord(mark): place for place, mark in enumerate(" _-,:.()[]@/+~")}


class Match(NamedTuple):
    provider: Provider
    id: str


def split_level(pattern: str) -> tuple[str, ThinkingLevel | None]:
    """Ids hold colons too ("qwen3:8b"), so only a level's name counts as one."""
    name, colon, level = pattern.strip().rpartition(":")
    if colon and level in get_args(ThinkingLevel):
        return name, cast(ThinkingLevel, level)
    return pattern.strip(), None


def find_provider(providers: Providers, name: str) -> Provider | None:
    lower = name.strip().lower()
    found = providers.get(name) or next((one for key, one in providers.items() if key.lower() == lower), None)
    return found or providers.get(catalog.ALIASES.get(lower, ""))


def require_provider(providers: Providers, name: str) -> Provider:
    if provider := find_provider(providers, name):
        return provider
    if name.lower() in catalog.SUBSCRIPTIONS:
        raise UserError(f"{name} needs a subscription. {NO_SUBSCRIPTIONS} Store an API key with /login.")
    raise UserError(f'There is no provider "{one_line(name)}". Choose one of: {", ".join(providers)}.')


def default_of(provider: Provider) -> Match:
    for model_id in provider.ids:
        return Match(provider, model_id)
    raise UserError(f"Name the model too: --model {provider.name}/MODEL.")


def match(providers: Providers, name: str, provider_name: str | None = None, *, one_provider: bool = False) -> Match:
    """A provider that is named is never swapped for another. With `one_provider`, the name must fit only one."""
    named, rest = _split_provider(providers, name)
    if provider_name:
        provider = require_provider(providers, provider_name)
        return _within(provider, rest if named is provider else name, name)
    if named:
        return _within(named, rest, name)
    if name.partition("/")[0].lower() in catalog.SUBSCRIPTIONS:
        require_provider(providers, name.partition("/")[0])
    for found in _candidates(_trusted(providers), name, keys_count=not one_provider):
        if found:
            best = _newest(found)
            rivals = [one for one in found if one_provider or one.id == best.id]
            if len({one.provider for one in rivals}) > 1:
                options = {one.provider: f"{one.provider.name}/{one.id}" for one in rivals}.values()
                raise UserError(f'Several providers match "{one_line(name)}". Write one of: {", ".join(options)}.')
            return best
    raise UserError(f'No model matches "{one_line(name)}". See --list-models, or write PROVIDER/ID.')


def expand(providers: Providers, pattern: str) -> list[Match]:
    """The listed models with a key that a glob fits, or the one that a name does."""
    named, rest = _split_provider(providers, pattern)
    usable = [one for one in ([named] if named else _trusted(providers)) if not one.key_problem()]
    if found := _exact(usable, rest):
        return found
    usable = usable if named else [one for one in usable if one.automatic]
    if re.search(r"[*?[]", rest):
        listed, glob = [Match(one, model_id) for one in usable for model_id in one.ids], rest.lower()
        return [m for m in listed if any(fnmatchcase(x.lower(), glob) for x in (m.id, f"{m.provider.name}/{m.id}"))]
    found = _partial(usable, rest, _own) or _partial(usable, rest)
    return [_newest(found)] if found else []


def elsewhere(providers: Providers, name: str) -> str:
    """A router's ids start with a vendor's name, so `name` may have been meant for one."""
    found = _exact([one for one in providers.values() if not one.key_problem()], name) if "/" in name else []
    return "".join(f" For {one.provider.name}'s model, write {one.provider.name}/{one.id}." for one in found[:1])


def _trusted(providers: Providers) -> list[Provider]:
    """Those that a bare name can mean. An extension could call its model anything."""
    return [one for one in providers.values() if not isinstance(one, ExtensionProvider)]


def _split_provider(providers: Providers, name: str) -> tuple[Provider | None, str]:
    """A provider's name may hold slashes itself, so the longest counts."""
    for slash in reversed([found.start() for found in re.finditer("/", name[:200])]):
        if provider := find_provider(providers, name[:slash]):
            return provider, name[slash + 1 :].strip()
    return None, name


def _within(provider: Provider, name: str, whole: str) -> Match:
    if not name:
        return default_of(provider)
    found = _exact([provider], name) or _exact([provider], whole)
    found = found or _partial([provider], name, _own) or _partial([provider], name)
    return _newest(found) if found else Match(provider, name)


def _candidates(providers: list[Provider], name: str, *, keys_count: bool) -> Iterable[list[Match]]:
    """Groups of matches, the likeliest first. A whole id is never read as a part of another."""
    usable = [one for one in providers if keys_count and not one.key_problem()]
    if keys_count:
        yield _exact(providers, name, _own)
    yield _exact([one for one in usable if one.automatic], name)
    if keys_count:
        yield _partial(providers, name, _own) if not _exact(usable, name) else []
    yield _exact(usable, name)
    yield _exact(providers, name)
    yield _partial([one for one in usable if one.automatic], name)
    yield _partial([one for one in providers if one.automatic], name)


def _own(provider: Provider) -> Collection[str]:
    return provider.own_ids


def _all(provider: Provider) -> Collection[str]:
    return provider.ids


def _exact(providers: list[Provider], name: str, ids: Callable[[Provider], Collection[str]] = _all) -> list[Match]:
    lower = name.lower()
    found = [Match(one, model_id) for one in providers for model_id in ids(one) if model_id.lower() == lower]
    return [one for one in found if one.id == name] or found


def _partial(providers: list[Provider], name: str, ids: Callable[[Provider], Collection[str]] = _all) -> list[Match]:
    lower = name.lower()
    listed = (Match(one, model_id) for one in providers for model_id in ids(one))
    return [one for one in listed if lower in one.id.lower() or lower in one.provider.title(one.id).lower()]


def _newest(found: list[Match]) -> Match:
    """An id without a date follows the latest release, so it wins. Then the one that sorts last."""
    return max(found, key=lambda one: (not re.search(r"-\d{8}$", one.id), one.id.lower().translate(_COLLATION)))
