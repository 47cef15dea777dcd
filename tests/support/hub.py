"""A local server with the parts of the Hugging Face hub's protocol that data sets need."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@contextmanager
def local_hub(repositories, home):
    """Serves `{repository: {file: bytes}}`. Yields the environment that points a process at it."""
    replies = {}
    for name, files in repositories.items():
        tree = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in files]
        replies[f"/api/datasets/{name}/tree/main"] = json.dumps(tree).encode()
        replies |= {f"/datasets/{name}/resolve/main/{path}": files[path] for path in files}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = replies.get(unquote(urlsplit(self.path).path), b"")
            self.send_response(200 if body else 404)
            self.send_header(
                *("X-Repo-Commit", "0" * 40) if body else ("X-Error-Code", "EntryNotFound")
            )
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            endpoint = f"http://127.0.0.1:{server.server_port}"
            yield os.environ | {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(home)}
        finally:
            server.shutdown()
