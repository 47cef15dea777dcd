"""`cas serve`"""

import asyncio
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from cas_dist.calibration.promises import evidence_promise
from cas_dist.config import Config
from cas_dist.config.loading import load_config, required
from cas_dist.data.records import Question
from cas_dist.display import say
from cas_dist.endpoint import read_key
from cas_dist.errors import InputError
from cas_dist.inputs import check_retrieval, with_index_folder
from cas_dist.replies import Promises
from cas_dist.retrieval.dense import local_service
from cas_dist.runs.export import exported_calibration, exported_config
from cas_dist.server import TOKEN_VARIABLE, Server, is_private, listen


def run(overrides: Sequence[str]) -> None:
    has_agent = any(each.startswith(("run=", "model=")) for each in overrides)
    config = with_index_folder((exported_config if has_agent else load_config)(overrides))
    token = read_key(TOKEN_VARIABLE)
    with listen(config) as listener:  # first, so that a port in use does not wait for the index
        (_serve_agent if has_agent else _serve_index)(config, listener, token)


def _serve_index(config: Config, listener: socket.socket, token: str) -> None:
    if not config.searches_index:
        raise InputError("without run=, there is only an index to serve")
    if check_retrieval(config) and config.calibration:
        raise InputError(f"corpus={config.corpus} is new to this calibration; run `cas calibrate`")
    calibration = exported_calibration(config) if config.calibration else None
    threshold = calibration.threshold if calibration else None
    if calibration:
        say(evidence_promise(calibration))

    from cas_dist import stages
    from cas_dist.cluster.actors import start_retrieval
    from cas_dist.cluster.connection import cluster_address, ray_session
    from cas_dist.cluster.waiting import Waiter

    stages.index_corpus(config)
    if cluster_address(config.cluster):
        with ray_session(config.cluster):
            actor, *_ = start_retrieval(config)
            Waiter("retrieval", config.cluster.timeout_s)(actor.check.remote(), "starting")
            _run(Server(config, listener, token, actor.nearest.remote, threshold))
    else:
        service = local_service(required(config, "index"), config.retrieval)
        asyncio.run(service.check())
        _run(Server(config, listener, token, service.nearest, threshold))


def _serve_agent(config: Config, listener: socket.socket, token: str) -> None:
    if config.protocol.prompt_from_data:
        raise InputError("this agent takes each prompt from the data, which /ask does not carry")
    promises = Promises(config, [])

    from cas_dist import stages

    sampling = stages.answer_sampling(config, promises.temperature, promises.calibration)

    async def ask(text: str) -> dict[str, Any]:
        in_turn = partial(asyncio.get_running_loop().run_in_executor, thread)
        [job] = await in_turn(rollouts.submit, [Question("0", text, answers=())], sampling)
        with suppress(Exception):  # `collect` restarts a dead engine, and raises anything else
            await asyncio.shield(asyncio.wrap_future(job.future))
        [group] = await in_turn(rollouts.collect, [job])
        return asdict(promises.reply(group.episodes[0])) | {"promises": promises.words}

    # On one thread, so that no question reaches an engine while it restarts.
    with stages.inference(config) as rollouts, ThreadPoolExecutor(1) as thread:
        nearest = rollouts.retrieval.nearest.remote if config.searches_index else None
        threshold = promises.calibration.threshold if promises.calibration else None
        _run(Server(config, listener, token, nearest, threshold, ask))


def _run(server: Server) -> None:
    host, port = server.listener.getsockname()[:2]
    if not (server.token or is_private(server.listener)):
        say(f"Anyone who can reach this machine can use the server; set {TOKEN_VARIABLE}")
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    paths = ["/retrieve"] * bool(server.nearest) + ["/ask"] * bool(server.ask)
    say(f"Serving {' and '.join(address + path for path in paths)}")
    server.run()
