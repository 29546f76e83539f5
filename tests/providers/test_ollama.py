import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pi_core.messages import UserMessage
from pi_core.providers.models import Models

pytestmark = pytest.mark.anyio
REPLY = b'data: {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        self.rfile.read(int(self.headers["content-length"]))
        server.paths.append(self.path)
        loaded = [{"name": "m:latest", "context_length": server.window}] if "/api/generate" in server.paths else []
        answer = {"/api/ps": {"models": loaded}, "/api/show": server.details, "/api/generate": {}}.get(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(REPLY if answer is None else json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
async def ollama(tmp_path, line_to):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.window, server.details = [], 0, {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        config = {"baseUrl": f"http://127.0.0.1:{server.server_port}/v1"}
        (tmp_path / "models.json").write_text(json.dumps({"providers": {"ollama": config}}))
        line = line_to(Models(tmp_path, {}), "ollama/m", server)
        yield line
        line.models.close()
        server.shutdown()


async def test_a_prompt_that_would_be_cut_is_not_sent_until_the_window_is_raised(ollama):
    assert ollama.model.context_window == 128_000
    ollama.server.window = 8192
    long = UserMessage("word " * 10_000)
    error = await ollama.fail(long)
    assert error.overflow and "8,192" in str(error) and "OLLAMA_CONTEXT_LENGTH" in str(error)
    assert "/v1/chat/completions" not in ollama.server.paths
    ollama.server.window = 65_536
    assert (await ollama.ask(long)).content[0].text == "ok"
    assert ollama.models.current(ollama.model).context_window == 65_536
    assert ollama.server.paths.count("/api/generate") == 1


@pytest.mark.parametrize(
    ("details", "window"),
    [
        ({"parameters": "stop x\nnum_ctx     16384", "model_info": {"llama.context_length": 131_072}}, 16_384),
        ({"model_info": {"llama.context_length": 131_072}}, 4096),
        ({"model_info": {"llama.context_length": 131_072}, "remote_host": "https://example.com"}, 131_072),
        (["junk"], 4096),
    ],
)
async def test_a_server_that_reports_no_running_window(ollama, details, window):
    ollama.server.details = details
    await ollama.ask()
    assert ollama.models.current(ollama.model).context_window == window
