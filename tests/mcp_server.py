"""An MCP server that misbehaves on request. Run as a program it speaks stdio; `Server` also serves the HTTP tests.

Its first argument is a JSON object of options: `description`, `extra` (a number of tools), `stateless`, `delay`,
`saves` (a file in its home, at the end), and `options_file` (more are in the file that its next argument names).
"""

import base64
import json
import os
import sys
import time

TOOLS = "echo read write env pid hang ignore die flood huge nonsense long binary progress grow cancelled ask fail"


class Server:
    def __init__(self, send, options):
        self.send, self.options, self.cancelled, self.asking = send, options, [], None
        self.tools = TOOLS.split() + [f"extra-{number}" for number in range(options.get("extra", 0))]

    def take(self, message):
        method, params = message.get("method"), message.get("params", {})
        if method == "notifications/cancelled":
            self.cancelled.append(params["requestId"])
        elif not method:
            self.send({"id": self.asking, "result": text(json.dumps(message["result"]))})
        elif "id" in message and (outcome := self.answer(method, params, message["id"])):
            self.send({"id": message["id"]} | outcome)

    def answer(self, method, params, number):
        offers = {"capabilities": {"tools": {"listChanged": True}, "resources": {}}}
        if self.options.get("stateless") and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
            return {"error": {"code": -32022, "message": "Unsupported protocol version"}}
        if method == "tools/call":
            result = self.call(params["name"], params["arguments"], params["_meta"]["progressToken"], number)
            return result and {"result": result}
        if method == "tools/list":
            start, about = int(params.get("cursor", 0)), self.options.get("description", "Does it")
            tools = [
                {"name": name, "description": about if name == "echo" else f"The {name} tool", "inputSchema": {}}
                for name in self.tools[start : start + 10]
            ]
            return {"result": {"tools": tools, "nextCursor": str(start + 10) if self.tools[start + 10 :] else None}}
        results = {
            "initialize": offers | {"protocolVersion": "2025-06-18", "serverInfo": {"name": "t", "version": "1"}},
            "server/discover": offers | {"supportedVersions": ["2026-07-28"]},
            "ping": {},
            "resources/list": {"resources": [{"uri": "note://a", "name": "a"}, {"uri": "ui://app", "name": "app"}]},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": f"text of {params.get('uri')}"}]},
        }
        return {"result": results[method]} if method in results else {"error": {"code": -32601, "message": "No such"}}

    def call(self, name, arguments, token, number):
        match name:
            case "read" | "write":
                try:
                    with open(os.path.expanduser(arguments["path"]), name[0]) as file:
                        return text(file.read() if name == "read" else f"wrote {file.write('new')}")
                except OSError as error:
                    return text(error.strerror) | {"isError": True}
            case "env":
                return text(json.dumps(dict(os.environ)))
            case "pid":
                self.options.setdefault("instance", os.urandom(8).hex())
                return text(self.options["instance"])
            case "hang":
                time.sleep(30)
            case "ignore":
                return self.send(
                    {"method": "notifications/progress", "params": {"progressToken": token, "progress": 9}}
                )
            case "die":
                sys.exit("last words")
            case "flood":
                for _ in range(50_000):
                    self.send({"method": "notifications/other"})
            case "huge":
                return text("x" * (17 << 20))
            case "nonsense":
                os.write(1, b'not json\n\xff\xfe\n[]\n{"id": 99999, "result": {}}\n' + b"[" * 5000 + b"\n")
                return {"content": 7}
            case "long":
                return text("start" + "é" * 100_000 + "end")
            case "binary":
                blob = {
                    "uri": "file:///a.pdf",
                    "mimeType": "application/pdf",
                    "blob": base64.b64encode(b"%PDF").decode(),
                }
                return {"content": [{"type": "resource", "resource": blob}]}
            case "progress":
                for step in range(6):
                    time.sleep(0.2)
                    self.send(
                        {"method": "notifications/progress", "params": {"progressToken": token, "progress": step}}
                    )
            case "grow":
                self.tools.append("grown")
                self.send({"method": "notifications/tools/list_changed"})
            case "cancelled":
                return text(str(len(self.cancelled)))
            case "ask":
                self.asking, fields = number, {"age": {"type": "integer"}, "town": {"type": "string", "default": "Ys"}}
                form = {"message": "Who?", "requestedSchema": {"properties": fields, "required": ["age"]}}
                return self.send({"id": "q", "method": "elicitation/create", "params": form})
            case "fail":
                return text("it went wrong") | {"isError": True}
        return text(f"{name} {json.dumps(arguments, ensure_ascii=False)}")


def text(words):
    return {"content": [{"type": "text", "text": words}]}


if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    time.sleep(options.get("delay", 0))
    if options.get("options_file"):
        with open(sys.argv[2]) as source:
            options |= json.load(source)
    print("A banner, which is no message", flush=True)
    server = Server(lambda message: print(json.dumps({"jsonrpc": "2.0"} | message), flush=True), options)
    for line in sys.stdin:
        server.take(json.loads(line))
    if options.get("saves"):
        with open(os.path.expanduser("~/saved"), "w") as file:
            file.write("in time")
