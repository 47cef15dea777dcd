"""The real episode loop, with a scripted policy."""

import asyncio

import numpy as np

from cas_dist.agent import Agent
from cas_dist.codec import Codec
from cas_dist.episode import Sampling, Turn
from cas_dist.grading import Grader
from cas_dist.protocol import make_protocol
from cas_dist.tools.choice import make_tool


def agent_for(tokenizer, config):
    codec = Codec(tokenizer, config.protocol.result_as_turn)
    return Agent(make_protocol(config), codec, config.agent, Grader(config.reward))


def play(tokenizer, config, question, text, retrieve=None):
    """The policy spells out `text`, and is stopped as an engine would stop it, or at a `¶`."""
    agent, letters = agent_for(tokenizer, config), iter(text)

    async def policy(context, limit, temperature, seed):
        written = ""
        while not written.endswith(tuple(agent.protocol.stops)):
            if (letter := next(letters, "¶")) == "¶":
                break
            written += letter
        tokens = np.concatenate([agent.codec.encode(letter) for letter in written or " "])[:limit]
        return Turn(tokens, -np.arange(len(tokens), dtype="f4"), version=0)

    async def run():
        return await agent.run(question, policy, make_tool(config, retrieve), Sampling(0, 1, 1), 0)

    return asyncio.run(run())
