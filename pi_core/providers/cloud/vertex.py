"""Gemini on Vertex AI, with an API key or Google's application default credentials."""

import os
import re
from urllib.parse import quote

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.providers.cloud import Account, Login
from pi_core.providers.route import Route

NAME = "Google Cloud"
EXTRA = "vertex"
SIGN_IN_ADVICE = "Run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS."
_PROJECT = ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
_GLOBAL = "aiplatform.googleapis.com"


def credentials_problem(account: Account) -> str | None:
    if account.has_key or account.stored is not None or _has_credentials(account):
        return None
    return (
        "There are no credentials for Vertex AI. Set GOOGLE_CLOUD_API_KEY or GOOGLE_APPLICATION_CREDENTIALS, "
        "or run `gcloud auth application-default login`."
    )


def locate(route: Route, account: Account) -> Route:
    base, mark, query = route.config.get("baseUrl", "").strip().partition("?")
    if not base or "{location}" in base:
        base = _usual_address(account)
    elif not re.search(r"/v\d+(beta\d*)?(/|$)", base):
        base = base.rstrip("/") + "/v1"
    return replace(route, config=route.config | {"baseUrl": f"{base.rstrip('/')}/publishers/google{mark}{query}"})


def _has_credentials(account: Account) -> bool:
    folder = account.get("CLOUDSDK_CONFIG") or os.path.join(account.get("HOME") or "~", ".config", "gcloud")
    usual = os.path.expanduser(os.path.join(folder, "application_default_credentials.json"))
    return bool(account.get("GOOGLE_APPLICATION_CREDENTIALS")) or os.path.exists(usual)


def _usual_address(account: Account) -> str:
    """A key knows its own project, and has no location."""
    host, scope = _GLOBAL, ""
    if not account.has_key:
        project, location = account.get(*_PROJECT), account.get("GOOGLE_CLOUD_LOCATION")
        if not (project and re.fullmatch(r"[a-z]+(-[a-z]+\d+)?", location)):
            raise UserError(
                "Vertex AI needs GOOGLE_CLOUD_PROJECT, and GOOGLE_CLOUD_LOCATION set to a location such as "
                "us-central1 or global."
            )
        scope = f"/projects/{quote(project, safe=':')}/locations/{location}"
        if location != "global":
            host = f"aiplatform.{location}.rep.googleapis.com" if location in ("us", "eu") else f"{location}-{_GLOBAL}"
    return f"{account.get('GOOGLE_VERTEX_BASE_URL').rstrip('/') or f'https://{host}'}/v1{scope}"


def login_environ(route: Route, account: Account) -> dict[str, str] | None:
    # Told the project, the library asks neither gcloud nor Google for it.
    return None if account.has_key else {**account.environ, "GOOGLE_CLOUD_PROJECT": account.get(*_PROJECT) or "-"}


def authorize(login: Login, route: Route, url: str, body: list[bytes]) -> dict[str, str]:
    billed = {"x-goog-user-project": login.quota_project} if login.quota_project else {}
    return {"authorization": f"Bearer {login.token}", **billed}


def advice(status: int | None, words: str, route: Route, account: Account) -> str:
    if account.has_key:
        refused = status in (401, 403) or "api key" in words
        return "Check that the key is one for Vertex AI. A key for the Gemini API is not." if refused else ""
    project, location = account.get(*_PROJECT), account.get("GOOGLE_CLOUD_LOCATION")
    if status == 401:
        return SIGN_IN_ADVICE
    if status == 403:
        return (
            f'Check that Vertex AI is enabled in the project "{project}", and that you have the role "Vertex AI User".'
        )
    if status in (None, 404):
        return f'Check that {route.model.id} is offered in "{location}", or set GOOGLE_CLOUD_LOCATION, as to "global".'
    return ""
