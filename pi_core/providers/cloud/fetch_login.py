"""A program that asks a vendor's library for a login, and prints it as JSON for `logins`."""

import json
import os
import sys
from contextlib import redirect_stdout
from datetime import UTC
from typing import Any

# The names of the three libraries' errors for a server that could not be reached.
_PASSING = (
    "EndpointConnectionError",
    "ConnectTimeoutError",
    "ReadTimeoutError",
    "TransportError",
    "ServiceRequestError",
)


def bedrock() -> dict[str, Any]:
    from botocore.session import Session

    credentials = Session().get_credentials()
    if credentials is None:
        raise LookupError("No credentials were found")
    keys = credentials.get_frozen_credentials()
    # botocore has no public name for this. Without it, a login is renewed when it is refused.
    expiry = getattr(credentials, "_expiry_time", None)
    return {
        "access_key": keys.access_key,
        "secret_key": keys.secret_key,
        "token": keys.token or "",
        "expires": expiry and expiry.timestamp(),
    }


def vertex() -> dict[str, Any]:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
    credentials.refresh(Request())
    return {
        "token": credentials.token,
        "quota_project": credentials.quota_project_id or "",
        "expires": credentials.expiry and credentials.expiry.replace(tzinfo=UTC).timestamp(),
    }


def azure() -> dict[str, Any]:
    from azure.identity import DefaultAzureCredential

    token = DefaultAzureCredential().get_token(os.environ["PI_SANDBOX_TOKEN_SCOPE"])
    return {"token": token.token, "expires": token.expires_on}


_CLOUDS = {
    "bedrock": (bedrock, "botocore"),
    "vertex": (vertex, "'google-auth[requests]'"),
    "azure": (azure, "azure-identity"),
}


def answer(cloud: str) -> dict[str, Any]:
    fetch, package = _CLOUDS[cloud]
    try:
        with redirect_stdout(sys.stderr):
            return {"login": fetch()}
    except ImportError:
        return {"missing": True, "error": package}
    except Exception as error:
        words = error.args[0] if error.args and isinstance(error.args[0], str) else str(error)
        return {"error": words or type(error).__name__, "passing": type(error).__name__ in _PASSING}


if __name__ == "__main__":
    print(json.dumps(answer(sys.argv[1])))
