"""Azure OpenAI, with an API key or a Microsoft Entra identity."""

import re
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.providers.cloud import Account, Login
from pi_core.providers.route import Route

NAME = "Azure"
EXTRA = "azure"
SIGN_IN_ADVICE = "Run `az login`, or set AZURE_OPENAI_API_KEY."
_HOSTS = r"\.(openai|cognitiveservices|ai)\.azure\.(com|us|cn)$"
_IDENTITY = ("AZURE_TOKEN_CREDENTIALS", "AZURE_CLIENT_ID")


def credentials_problem(account: Account) -> str | None:
    if account.has_key or account.stored is not None or account.get(*_IDENTITY):
        return None
    return "There is no API key for Azure. Set AZURE_OPENAI_API_KEY, or AZURE_TOKEN_CREDENTIALS=dev to use `az login`."


def locate(route: Route, account: Account) -> Route:
    pairs = (pair.partition("=") for pair in account.get("AZURE_OPENAI_DEPLOYMENT_NAME_MAP").split(","))
    names = {model.strip(): deployment.strip() for model, _, deployment in pairs}
    compat = route.compat.copy()
    if deployment := names.get(route.model.id):
        compat.setdefault("deploymentName", deployment)
    return replace(route, config=route.config | {"baseUrl": _address(route, account)}, compat=compat)


def _address(route: Route, account: Account) -> str:
    given = route.config.get("baseUrl", "").strip() or account.get("AZURE_OPENAI_BASE_URL")
    if not given:
        resource = account.get("AZURE_OPENAI_RESOURCE_NAME")
        if not re.fullmatch(r"[A-Za-z0-9-]+", resource):
            raise UserError(
                "Azure needs your resource: set AZURE_OPENAI_BASE_URL to its endpoint, "
                "or AZURE_OPENAI_RESOURCE_NAME to its name alone."
            )
        given = f"https://{resource}.openai.azure.com"
    if not re.match(r"https?://[\w.:-]+([/?]|$)", given, re.ASCII):
        raise UserError("Azure's address must look like https://NAME.openai.azure.com. Check AZURE_OPENAI_BASE_URL.")
    parts = urlsplit(given)
    path, query = parts.path.rstrip("/"), parts.query
    # The portal shows the address of one operation, often in an older version of the API.
    if re.search(_HOSTS, parts.hostname or "") and re.fullmatch(r"(/openai(/.*)?)?", path):
        path, query = "/openai/v1", ""
    if route.model.api == "azure-openai-responses" and "api-version=" not in query:
        version = quote(account.get("AZURE_OPENAI_API_VERSION") or "v1")
        query = f"{query}&api-version={version}".lstrip("&")
    return parts._replace(path=path, query=query, fragment="").geturl()


def login_environ(route: Route, account: Account) -> dict[str, str] | None:
    if account.has_key:
        return None
    national = re.search(_HOSTS, urlsplit(route.config["baseUrl"]).hostname or "")
    scope = f"https://cognitiveservices.azure.{national[2] if national else 'com'}/.default"
    return {**account.environ, "PI_SANDBOX_TOKEN_SCOPE": scope}


def authorize(login: Login, route: Route, url: str, body: list[bytes]) -> dict[str, str]:
    return {"authorization": f"Bearer {login.token}"}


def advice(status: int | None, words: str, route: Route, account: Account) -> str:
    host = urlsplit(route.config["baseUrl"]).hostname
    if status is None:
        return "Check the resource's name in AZURE_OPENAI_BASE_URL or AZURE_OPENAI_RESOURCE_NAME."
    if status == 401 and account.has_key:
        return f"A key works only with its own resource: check that this one is for {host}."
    if status in (401, 403):
        role = "" if account.has_key else ', and that your identity has the role "Cognitive Services OpenAI User"'
        return f"Check the network rules of {host}{role}."
    if status == 404:
        name = route.compat.get("deploymentName", route.model.id)
        return (
            f'Check that {host} has a deployment named "{name}". '
            f"If it has another name, set AZURE_OPENAI_DEPLOYMENT_NAME_MAP={route.model.id}=NAME."
        )
    return ""
