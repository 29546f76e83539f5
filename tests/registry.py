"""A package registry on loopback. `pages` maps each path to its bytes."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Registry(ThreadingHTTPServer):
    def __init__(self):
        self.pages = {}
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, name, version, files, **keys):
        """An npm package."""
        manifest = {"name": name, "version": version, **keys}
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for path, text in (files | {"package.json": json.dumps(manifest)}).items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        self.offer(manifest, archive.getvalue())

    def offer(self, manifest, archive):
        name, version = manifest["name"], manifest["version"]
        path = f"/{name}/-/{version}.tgz"
        self.pages[path] = archive
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(self.pages[path]).digest()).decode()
        versions = json.loads(self.pages.get(f"/{name}", "{}")).get("versions", {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(listing).encode()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.pages.get(unquote(self.path))
        self.send_response(200 if body else 404)
        self.send_header("content-type", "text/html" if self.path.endswith("/") else "application/json")
        self.end_headers()
        self.wfile.write(body or b"{}")

    def do_HEAD(self):
        self.send_response(405)
        self.end_headers()

    def log_message(self, *_): ...
