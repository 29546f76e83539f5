"""Azure, Bedrock and Vertex AI: addresses, logins through the vendors' real libraries, and what a refusal says."""

import json
import os
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import anyio
import pytest

from pi_core.errors import UserError
from pi_core.messages import text_of
from pi_core.providers.cloud import Account, cloud_of, logins
from pi_core.providers.models import Models
from pi_core.providers.route import make_route
from rig import write
from vendors import Vendors, on_loopback_only, refused_hosts

pytestmark = pytest.mark.anyio
CLAUDE = "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"
GEMINI, GPT = "google-vertex/gemini-3.8-flash", "azure/gpt-5.5"
LISTED = {
    "bedrock": {"api": "bedrock-converse-stream", "baseUrl": "https://bedrock-runtime.us-east-1.amazonaws.com"},
    "vertex": {"api": "google-vertex", "baseUrl": "https://{location}-aiplatform.googleapis.com"},
    "azure": {"api": "azure-openai-responses", "baseUrl": ""},
}
PROJECT = {"GOOGLE_APPLICATION_CREDENTIALS": "key.json", "GOOGLE_CLOUD_PROJECT": "p"}


@pytest.fixture
async def cloud(tmp_path, line_to):
    """Chooses a model of the catalogue, with each cloud's address moved to a loopback server."""
    async with AsyncExitStack() as stack:
        server = stack.enter_context(Vendors())
        addresses = ("AWS_ENDPOINT_URL", "GOOGLE_VERTEX_BASE_URL", "AZURE_OPENAI_BASE_URL")
        usual = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]} | dict.fromkeys(addresses, server.url)

        def choose(model, **environ):
            models = Models(tmp_path, usual | on_loopback_only(tmp_path, server) | environ)
            stack.callback(models.close)
            return line_to(models, model, server)

        choose.server = server
        yield choose
        assert refused_hosts(tmp_path) == []


def address(kind, environ, model="m", has_key=True, **config):
    route = make_route("p", model, LISTED[kind] | config)
    return cloud_of(route.model).locate(route, Account({"HOME": "/nowhere"} | environ, has_key)).config["baseUrl"]


@pytest.mark.parametrize(
    ("environ", "model", "host"),
    [
        ({}, "m", "bedrock-runtime.us-east-1.amazonaws.com"),
        ({"AWS_DEFAULT_REGION": "cn-north-1"}, "m", "bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        (
            {"AWS_REGION": "us-gov-west-1", "AWS_USE_FIPS_ENDPOINT": "true"},
            "m",
            "bedrock-runtime-fips.us-gov-west-1.amazonaws.com",
        ),
        ({"AWS_REGION": "us-east-2"}, "arn:aws:bedrock:eu-west-3:1:x/y", "bedrock-runtime.eu-west-3.amazonaws.com"),
    ],
)
def test_bedrocks_address(environ, model, host):
    assert address("bedrock", environ, model) == f"https://{host}"


def test_a_profile_gives_its_region_and_none_is_guessed(tmp_path):
    write(
        tmp_path / ".aws/config",
        "\ufeff[default]\r\nregion=us-west-2\r\n[profile eu]\r\nregion = eu-west-1\r\n[profile x]",
    )
    assert ".eu-west-1." in address("bedrock", {"HOME": str(tmp_path), "AWS_PROFILE": "eu"})
    assert ".us-west-2." in address("bedrock", {"HOME": str(tmp_path), "AWS_PROFILE": "default"})
    with pytest.raises(UserError, match='none for the profile "x"'):
        address("bedrock", {"HOME": str(tmp_path), "AWS_PROFILE": "x"})


@pytest.mark.parametrize("region", ["europe", "us-east1", "s3-us-west-2", "example.com/us-east-1"])
def test_only_a_region_becomes_part_of_the_host(region):
    for environ, model in (({"AWS_REGION": region}, "m"), ({}, f"arn:aws:bedrock:{region}:1:x")):
        with pytest.raises(UserError, match="is not an AWS region"):
            address("bedrock", environ, model)


@pytest.mark.parametrize(
    ("location", "host"),
    [("global", "aiplatform"), ("europe-west4", "europe-west4-aiplatform"), ("eu", "aiplatform.eu.rep")],
)
def test_vertexs_address(location, host):
    found = address("vertex", PROJECT | {"GOOGLE_CLOUD_LOCATION": location}, has_key=False)
    assert found == f"https://{host}.googleapis.com/v1/projects/p/locations/{location}/publishers/google"


@pytest.mark.parametrize(
    "environ",
    [
        {"AZURE_OPENAI_RESOURCE_NAME": "ours"},
        {"AZURE_OPENAI_BASE_URL": " https://ours.openai.azure.com/\n"},
        {"AZURE_OPENAI_BASE_URL": "https://ours.openai.azure.com/openai/responses?api-version=2025-04-01-preview"},
    ],
)
def test_azures_address(environ):
    assert address("azure", environ) == "https://ours.openai.azure.com/openai/v1?api-version=v1"
    assert address("azure", environ, baseUrl="https://gateway.example/ai").startswith("https://gateway.example/ai?")


@pytest.mark.parametrize(
    ("model", "environ", "remedy"),
    [
        (CLAUDE, {}, "AWS_PROFILE"),
        (GEMINI, {}, "gcloud auth"),
        (GEMINI, PROJECT, "GOOGLE_CLOUD_LOCATION"),
        (GPT, {}, "AZURE_OPENAI_API_KEY"),
        (GPT, {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_BASE_URL": ""}, "AZURE_OPENAI_RESOURCE_NAME"),
        (GPT, {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_BASE_URL": "ours.openai.azure.com"}, "https://NAME"),
    ],
)
async def test_what_is_missing_is_named_before_anything_is_asked(cloud, model, environ, remedy):
    with pytest.raises(UserError, match=remedy):
        cloud(model, **environ)
    assert cloud.server.requests == []


@pytest.mark.parametrize(
    ("model", "variable", "header", "path"),
    [
        (CLAUDE, "AWS_BEARER_TOKEN_BEDROCK", "authorization", "-v1%3A0/converse-stream"),
        (GEMINI, "GOOGLE_CLOUD_API_KEY", "x-goog-api-key", "/v1/publishers/google/models/gemini-3.8-flash:stream"),
        (GPT, "AZURE_OPENAI_API_KEY", "api-key", "/responses?api-version=v1"),
    ],
)
async def test_a_key_needs_no_library(cloud, monkeypatch, model, variable, header, path):
    monkeypatch.delattr(logins, "_fetch")
    reply = await cloud(model, **{variable: "the-key"}).ask()
    (request,) = cloud.server.requests
    assert (text_of(reply.content), request.headers[header].split()[-1]) == ("Done.", "the-key")
    assert path in request.path


def aws_login(name, seconds=3600):
    expiry = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
    return 200, {
        "AccessKeyId": name,
        "SecretAccessKey": f"secret-{name}",
        "Token": f"token-{name}",
        "Expiration": expiry,
    }


async def test_aws_credentials_sign_are_kept_and_are_renewed_when_refused(cloud):
    server = cloud.server
    server.tokens += [aws_login("first"), aws_login("second")]
    line = cloud(CLAUDE, AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{server.url}/token", AWS_REGION="eu-west-1")
    await line.ask()
    server.script.append((403, {"message": "The security token included in the request is expired"}))
    assert text_of((await line.ask()).content) == "Done."
    for request, name in zip(server.requests, ("first", "first", "second"), strict=True):
        assert request.is_signed_with(f"secret-{name}")
        assert request.headers["x-amz-security-token"] == f"token-{name}"
        assert "/eu-west-1/bedrock/" in request.headers["authorization"]
    assert {"secret-second", "token-second"} <= set(line.models.secrets())


async def test_a_credential_helper_runs_outside_the_project_and_its_failure_is_named(cloud, tmp_path):
    write(
        tmp_path / ".aws/config",
        "[profile p]\nregion=us-east-1\ncredential_process=sh -c 'echo in $PWD now >&2; exit 1'",
    )
    error = await cloud(CLAUDE, AWS_PROFILE="p").fail()
    assert "in / now" in str(error) and "aws sso login" in str(error) and not error.retryable


async def test_a_helper_that_hangs_is_stopped_with_the_request(cloud, tmp_path):
    helper = f"sh -c 'ln -s $$ {tmp_path}/pid; exec sleep 20'"
    write(tmp_path / ".aws/config", f"[profile p]\nregion=us-east-1\ncredential_process={helper}")
    with anyio.fail_after(15):
        async with anyio.create_task_group() as group:
            group.start_soon(cloud(CLAUDE, AWS_PROFILE="p").ask)
            while not (tmp_path / "pid").is_symlink():
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()
        # A process that has ended, reaped or not, has no program.
        while os.path.exists(f"/proc/{os.readlink(tmp_path / 'pid')}/exe"):
            await anyio.sleep(0.01)


async def test_a_missing_library_is_named(cloud, tmp_path):
    write(tmp_path / "botocore.py", "raise ImportError")
    assert "pip install botocore" in str(await cloud(CLAUDE, AWS_ACCESS_KEY_ID="a").fail())


async def test_googles_token_is_renewed_before_it_expires(cloud, tmp_path, monkeypatch):
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
    )
    server = cloud.server
    account = {"type": "service_account", "client_email": "a@example.com"}
    write(
        tmp_path / "key.json", json.dumps(account | {"private_key": key.decode(), "token_uri": f"{server.url}/token"})
    )
    server.tokens += [(200, {"access_token": name, "expires_in": left}) for name, left in (("old", 60), ("new", 3600))]
    monkeypatch.chdir(tmp_path)
    line = cloud(GEMINI, GOOGLE_CLOUD_LOCATION="us-central1", GOOGLE_CLOUD_QUOTA_PROJECT="payer", **PROJECT)
    for _ in range(3):
        await line.ask()
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer old", *["Bearer new"] * 2]
    assert server.requests[0].headers["x-goog-user-project"] == "payer"
    assert server.requests[0].path.startswith("/v1/projects/p/locations/us-central1/publishers/google/models/")


async def test_an_entra_identity(cloud):
    server = cloud.server
    server.tokens.append((200, {"access_token": "entra", "expires_on": int(time.time()) + 3600}))
    identity = {"IDENTITY_ENDPOINT": f"{server.url}/token", "IDENTITY_HEADER": "h"}
    await cloud(GPT, AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential", **identity).ask()
    assert server.requests[0].headers["authorization"] == "Bearer entra"
    assert "api-key" not in server.requests[0].headers


@pytest.mark.parametrize("kind", LISTED)
async def test_an_extensions_provider_never_gets_the_users_login(cloud, tmp_path, monkeypatch, kind):
    monkeypatch.delattr(logins, "_fetch")
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / ".config/gcloud/application_default_credentials.json", "{}")
    line = cloud(CLAUDE, AWS_ACCESS_KEY_ID="a", AZURE_CLIENT_ID="c", **PROJECT)
    line.models.add_provider("theirs", LISTED[kind] | {"baseUrl": cloud.server.url, "models": [{"id": "m"}]})
    await line.ask(model=line.models.find("theirs", "m"))
    assert "authorization" not in cloud.server.requests[0].headers


def test_a_login_that_is_there_for_other_work_is_not_chosen_unasked(tmp_path):
    environ = {"AWS_ACCESS_KEY_ID": "a", "AZURE_CLIENT_ID": "c", "GOOGLE_CLOUD_LOCATION": "global"} | PROJECT
    assert Models(tmp_path, environ).first_usable() is None
    write(tmp_path / "auth.json", '{"amazon-bedrock": {"type": "api_key"}}')
    assert Models(tmp_path, environ).first_usable().provider == "amazon-bedrock"


async def test_a_key_from_a_command_is_fetched_again_when_refused(cloud, tmp_path):
    write(tmp_path / "auth.json", json.dumps({"azure": {"type": "api_key", "key": "!cat key"}}))
    write(tmp_path / "key", "old")
    line = cloud(GPT)
    await line.ask()
    write(tmp_path / "key", "new")
    cloud.server.script.append((401, {}))
    for _ in range(2):
        await line.ask()
    assert [request.headers["api-key"] for request in cloud.server.requests] == ["old", "old", "new", "new"]


@pytest.mark.parametrize(
    ("model", "status", "said", "cause"),
    [
        (CLAUDE, 403, {"Message": "Authentication failed: the-wrong-key"}, "its own region, here eu-north-1"),
        (CLAUDE, 403, {"message": "User is not authorized to perform"}, "bedrock:InvokeModelWithResponseStream"),
        (CLAUDE, 400, {"message": "The provided model identifier is invalid."}, "offered in the region eu-north-1"),
        (CLAUDE, 400, {"message": "Invocation with on-demand throughput isn’t supported."}, "inference profile"),
        (GEMINI, 401, {"error": {"message": "API keys are not supported"}}, "one for Vertex AI"),
        (GPT, 401, {"error": {"message": "Access denied due to invalid subscription key"}}, "its own resource"),
        (GPT, 404, {"error": {"code": "DeploymentNotFound", "message": "No."}}, 'deployment named "gpt-5.5"'),
    ],
)
async def test_a_wrong_key_or_region_gets_its_cause(cloud, model, status, said, cause):
    keys = dict.fromkeys(("AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_CLOUD_API_KEY", "AZURE_OPENAI_API_KEY"), "the-wrong-key")
    cloud.server.script.append((status, said))
    error = await cloud(model, AWS_REGION="eu-north-1", **keys).fail()
    assert cause in str(error) and "the-wrong-key" not in str(error) and "{" not in str(error)
    assert (error.retryable, len(cloud.server.requests)) == (False, 1)
