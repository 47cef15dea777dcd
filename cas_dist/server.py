"""The HTTP server: Search-R1's `/retrieve`, and `/ask`."""

import asyncio
import base64
import hmac
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Any, TypeVar

import uvicorn
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from cas_dist.config import Config
from cas_dist.data.records import Passage
from cas_dist.errors import InputError
from cas_dist.retrieval.service import Found, set_rule

TOKEN_VARIABLE = "CAS_SERVE_TOKEN"
MAX_TEXT_CHARS = 100_000
MAX_PASSAGES_PER_REQUEST = 200_000
KEEP_ALIVE_S = 600  # a trainer's connections idle through its update

Nearest = Callable[[str, int], Awaitable[Found]]
Ask = Callable[[str], Awaitable[dict[str, Any]]]
Body = TypeVar("Body", bound=BaseModel)


class Retrieval(BaseModel):
    queries: Annotated[
        list[Annotated[str, Field(max_length=MAX_TEXT_CHARS)]], Field(fail_fast=True)
    ]
    topk: Annotated[int, Field(ge=0, le=1000)] | None = None
    return_scores: bool = False
    calibrated: bool | None = None


class Asking(BaseModel):
    question: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARS)
    ]


@dataclass
class Queue:
    """Refuses work beyond its limit, since a client would only time out waiting for it."""

    setting: str
    limit: int
    length: int = 0

    @contextmanager
    def holding(self, count: int) -> Iterator[None]:
        if count > self.limit:
            raise HTTPException(413, f"{count} at once is more than {self.setting}={self.limit}")
        if self.length + count > self.limit:
            reason = f"the queue is full ({self.setting}={self.limit})"
            raise HTTPException(503, reason, {"Retry-After": "1"})
        self.length += count
        try:
            yield
        finally:
            self.length -= count


def listen(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {config.host}:{config.port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_private(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


@dataclass
class Server:
    config: Config
    listener: socket.socket
    token: str
    nearest: Nearest | None
    threshold: float | None  # q̂
    ask: Ask | None = None

    def __post_init__(self) -> None:
        self._queries = Queue("serve.max_queries", self.config.serve.max_queries)
        self._questions = Queue("serve.max_questions", self.config.serve.max_questions)

    def run(self) -> None:
        routes = [
            Route("/health", lambda request: JSONResponse({"status": "ok"})),
            Route("/retrieve", self._retrieve, methods=["POST"]),
            Route("/ask", self._ask, methods=["POST"]),
        ]
        app = Starlette(
            routes=routes,
            exception_handlers={HTTPException: _refusal, Exception: _refusal},
            max_body_size=self.config.serve.max_request_mib * 2**20,
        )
        settings = uvicorn.Config(app, log_level="warning", timeout_keep_alive=KEEP_ALIVE_S)
        uvicorn.Server(settings).run([self.listener])

    async def _retrieve(self, request: Request) -> JSONResponse:
        asked, retrieval = await self._read(request, Retrieval), self.config.retrieval
        if self.nearest is None:
            raise HTTPException(404, "this agent has no index")
        by_default = self.threshold is not None and self.ask is None
        calibrated = by_default if asked.calibrated is None else asked.calibrated
        if calibrated and self.threshold is None:
            raise HTTPException(400, "this server was started without a calibration")
        # Capping a calibrated set at `topk` would void its guarantee.
        k = retrieval.pool_size if calibrated else asked.topk or retrieval.top_k
        if k * len(asked.queries) > MAX_PASSAGES_PER_REQUEST:
            raise HTTPException(413, f"a reply has at most {MAX_PASSAGES_PER_REQUEST:,} passages")
        with self._queries.holding(len(asked.queries)):
            pools = await asyncio.gather(*(self.nearest(query, k) for query in asked.queries))

        results, rule = [], set_rule(retrieval)
        for passages, similarities in pools:
            shown = rule.size(similarities, self.threshold or 0) if calibrated else k
            documents = list(map(_document, passages[:shown]))
            scored = zip(documents, similarities.tolist(), strict=False)
            hits = [{"document": document, "score": score} for document, score in scored]
            results.append(hits if asked.return_scores else documents)
        return JSONResponse({"result": results})

    async def _ask(self, request: Request) -> JSONResponse:
        asked = await self._read(request, Asking)
        if self.ask is None:
            raise HTTPException(404, "this server was started without run=")
        with self._questions.holding(1):
            return JSONResponse(await self.ask(asked.question))

    async def _read(self, request: Request, kind: type[Body]) -> Body:
        if self.token and not _carries(request.headers.get("authorization", ""), self.token):
            raise HTTPException(401, "a valid token is needed", {"WWW-Authenticate": "Bearer"})
        if not self.token and "origin" in request.headers:  # or any open page could use it
            raise HTTPException(403, "without a token, requests from web pages are refused")
        try:
            return kind.model_validate_json(await request.body())
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the body"
            raise HTTPException(422, f"{place}: {first['msg']}") from error


def _carries(header: str, token: str) -> bool:
    """As a bearer token, or as `http://cas:TOKEN@host`, for a client that can set only its URL."""
    scheme, _, value = header.partition(" ")
    expected = {"bearer": token.encode(), "basic": base64.b64encode(f"cas:{token}".encode())}
    wanted = expected.get(scheme.lower())
    return wanted is not None and hmac.compare_digest(value.encode(), wanted)


def _document(passage: Passage) -> dict[str, Any]:
    """Clients take the first line as the title, so there always is one."""
    return {"id": passage.id, "contents": f'"{" ".join(passage.title.split())}"\n{passage.text}'}


def _refusal(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    return JSONResponse({"detail": "the server failed; its log has the cause"}, 500)
