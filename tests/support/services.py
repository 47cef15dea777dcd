"""A local JSON server that stands in for an outside service."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serve(respond):
    """`respond(body)` gives a reply, or `(status, reply)`, or `(status, reply, headers)`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen = {"path": self.path, "headers": self.headers, "time": time.monotonic()}
            requests.append(SimpleNamespace(body=body, **seen))
            response = respond(body)
            status, reply, *headers = response if isinstance(response, tuple) else (200, response)
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()


def completion(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}}]}


def word_teacher(body):
    """Its hops are a question's first capitalised name and its answer; it judges by those words."""
    data = json.loads(body["messages"][-1]["content"])
    if "passages" not in data:
        name = next(word for word in data["question"].split()[1:] if word.istitle())
        hops = {"hops": [name.strip("?"), data["answers"][0]]}
        return completion(f"Let me think {{a}}.\n```json\n{json.dumps(hops)}\n```")
    lists = [
        [int(n) for n, text in data["passages"].items() if hop in text] for hop in data["hops"]
    ]
    return completion(json.dumps({"passages": lists}))


def serper(passages):
    """Ranks passages by the words that they share with the query."""

    def respond(body):
        words = set(body["q"].strip("?").split())
        ranked = sorted(passages, key=lambda each: -len(words & set(each.title.split())))
        results = [
            {"title": each.title, "link": f"https://example.org/{each.id}", "snippet": each.text}
            for each in ranked[: body["num"]]
        ]
        return {"organic": results}

    return respond
