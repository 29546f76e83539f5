"""Amazon Bedrock, with an API key or any of AWS's credentials."""

import os
import re
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.providers.cloud import Account, Login
from pi_core.providers.route import Route

NAME = "AWS"
EXTRA = "bedrock"
SIGN_IN_ADVICE = "Check AWS_PROFILE. For single sign-on, run `aws sso login`."
_STANDARD = r"https://bedrock-runtime(-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/?"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_IDENTITY = (
    "AWS_PROFILE",
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


def credentials_problem(account: Account) -> str | None:
    if not _needs_login(account) or account.stored is not None or account.get(*_IDENTITY):
        return None
    return (
        "There are no credentials for Bedrock. Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE (which may be "
        '"default"), or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.'
    )


def locate(route: Route, account: Account) -> Route:
    address = route.config.get("baseUrl", "").strip()
    standard = re.fullmatch(_STANDARD, address)
    region = _region(route, account, standard[2] if standard else "us-east-1")
    if standard or not address:
        fips = "-fips" if (standard and standard[1]) or account.get("AWS_USE_FIPS_ENDPOINT").lower() == "true" else ""
        usual = f"https://bedrock-runtime{fips}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
        address = account.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL") or usual
    compat = route.compat | {"region": region}
    if account.get("AWS_BEDROCK_FORCE_CACHE") == "1":
        compat["cacheControlFormat"] = "anthropic"
    return replace(route, config=route.config | {"baseUrl": address}, compat=compat)


def _needs_login(account: Account) -> bool:
    return not account.has_key and account.get("AWS_BEDROCK_SKIP_AUTH") != "1"


def _region(route: Route, account: Account, listed: str) -> str:
    in_arn = re.match(r"arn:aws[\w-]*:bedrock:([^:]+):", route.model.id)
    region = in_arn[1] if in_arn else route.compat.get("region") or account.get("AWS_REGION", "AWS_DEFAULT_REGION")
    if not region and (profile := account.get("AWS_PROFILE")):
        # Guessing could send the conversation to another continent.
        path = account.get("AWS_CONFIG_FILE") or os.path.join(account.get("HOME") or "~", ".aws", "config")
        if not (region := _profile_region(os.path.expanduser(path), profile)):
            raise UserError(f'Bedrock needs a region, and {path} has none for the profile "{profile}". Set AWS_REGION.')
    # The region becomes part of a host name.
    if region and not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-\d+", region):
        raise UserError(f'"{region}" is not an AWS region. Set AWS_REGION to one such as us-east-1.')
    return region or listed


@lru_cache(maxsize=1)
def _profile_region(path: str, profile: str) -> str:
    """Read here, as an API key works without botocore."""
    import configparser

    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise UserError(f"{path} cannot be read ({type(error).__name__}). Correct it, or set AWS_REGION.") from None
    sections = [f"profile {profile}", *(["default"] if profile == "default" else [])]
    return next((config[name].get("region", "") for name in sections if name in config), "")


def login_environ(route: Route, account: Account) -> dict[str, str] | None:
    if not _needs_login(account):
        return None
    environ = {**account.environ, "AWS_DEFAULT_REGION": route.compat["region"]}
    # A profile that auth.json names comes before keys that happen to be in the environment.
    if account.stored and "AWS_PROFILE" in account.stored:
        return {name: value for name, value in environ.items() if name not in _KEYS}
    return environ


def authorize(login: Login, route: Route, url: str, body: list[bytes]) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest("POST", url, headers={"host": urlsplit(url).netloc}, data=b"".join(body))
    credentials = Credentials(login.access_key, login.secret_key, login.token or None)
    SigV4Auth(credentials, "bedrock", route.compat["region"]).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items() if name != "host"}


def advice(status: int | None, words: str, route: Route, account: Account) -> str:
    region = route.compat["region"]
    if status is None:
        return f"Check that Bedrock is offered in the region {region}, or set AWS_REGION."
    if "on-demand throughput" in words:
        return 'Use the id of an inference profile, which starts with "us.", "eu." or "global.".'
    if status == 404 or "model identifier is invalid" in words:
        return f"Check that {route.model.id} is offered in the region {region}, or set AWS_REGION."
    if status not in (401, 403):
        return ""
    if re.search("not authorized|have access|not available", words):
        return f"Your AWS identity needs bedrock:InvokeModelWithResponseStream, and access to this model in {region}."
    if account.has_key:
        return f"Check the Bedrock API key. A short-term one expires, and works only in its own region, here {region}."
    if "expired" in words:
        return f"Your AWS credentials, or this machine's clock, are out of date. {SIGN_IN_ADVICE}"
    return f"Check your AWS credentials, and that the region {region} is enabled for their account."
