"""Stated confidence, the boxed grammar with real programs, and comparing mathematics."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support.play import agent_for, play

from cas_dist.config import ProtocolConfig
from cas_dist.config.loading import load_config
from cas_dist.data.arithmetic import generate_problems
from cas_dist.data.records import Question
from cas_dist.demonstrations import demonstrate
from cas_dist.episode import Ending
from cas_dist.protocol import BoxedProtocol, make_protocol, read_confidence
from cas_dist.rewards.mathematics import MathChecker
from cas_dist.tools.choice import make_tool

QUESTION = Question("q", "What is 6 times 7? {answer} {tool}", ("42",))
ALONE = load_config(["tool=none", "reward=mscr"])
TIR = load_config(["experiment=tir", "reward.matching=text"])
ANSWER = "<think>b</think><answer>42</answer>"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("80", 0.8), (" 80 % ", 0.8), ("0.8", 0.8), (".8", 0.8), ("1.0", 1), ("1", 0.01)],
        *[("0.8%", 0.008), ("1.5", 0.015), ("100", 1), ("0", 0), ("05", 0.05)],
        *[(text, None) for text in ("101", "-5", "high", "", "nan", "1e1", "8 0", "٨٠")],
    ],
)
def test_reading_a_confidence(text, value):
    assert read_confidence(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "confidence", "reward"),
    [
        (f"{ANSWER}\n<confidence>80</confidence>", 0.8, 1.96),
        (f"{ANSWER} so <confidence>80</confidence>", 0.8, 1.76),
        (f"{ANSWER}<confidence>180</confidence>", None, 0.8),
        (f"{ANSWER}<confidence>80", None, 0.8),
        (f"<confidence>80</confidence>{ANSWER}", None, 0.8),
        (f"<search>x</search>{ANSWER}<confidence>80</confidence>", 0.8, 1.76),
        ("<confidence>0</confidence>", None, -1.2),
    ],
)
def test_a_confidence_counts_only_after_the_answer(tokenizer, text, confidence, reward):
    episode = play(tokenizer, ALONE, QUESTION, text)
    assert (episode.confidence, episode.reward) == (confidence, pytest.approx(reward))
    assert not episode.calls


def test_the_score_is_the_answers_and_the_unweighted_tokens_are_the_confidences(tokenizer):
    episode = play(tokenizer, ALONE, QUESTION, f"{ANSWER}<confidence>80</confidence>")
    assert episode.score == ANSWER.index("42") + 0.5
    unweighted = tokenizer.decode(episode.tokens[-episode.confidence_tokens :])
    assert unweighted == "<confidence>80</confidence>"


@pytest.mark.parametrize(
    "overrides", [[], ["tool=none"], ["tool=python"], ["protocol.prompt=Q: {question}"]]
)
def test_every_prompt_is_filled_in_and_asks_for_a_confidence_only_when_one_is_read(overrides):
    for reward, asked in (("exact_match", False), ("brier", True)):
        [message] = make_protocol(load_config([*overrides, f"reward={reward}"])).messages(QUESTION)
        rest = message["content"].replace(QUESTION.question, "").replace("{your answer}", "")
        assert QUESTION.question in message["content"]
        assert ("<confidence>" in rest, "{" in rest) == (asked, False)


@pytest.mark.parametrize("fence", ["```python", "```py", "```"])
def test_a_program_runs_and_its_output_comes_back(tokenizer, fence):
    program = f"So:\n{fence}\nprint(6 * 7)\n```\n"
    answer = r"It is \boxed{41}, no, \boxed{42}. <confidence>90</confidence>"
    episode = play(tokenizer, TIR, QUESTION, program + answer)
    assert episode.text == f"{program}\n\nCode execution result: 42\n\n{answer}"
    assert tokenizer.decode(episode.tokens[episode.policy_positions]) == program + answer
    assert (episode.reward, episode.valid) == (pytest.approx(1.99), True)


def test_final_answer_ends_the_episode_after_a_confidence_if_one_is_asked_for(tokenizer):
    program = "```python\nfinal_answer(6 * 7)\n```\n"
    episode = play(tokenizer, TIR, QUESTION, program + "<confidence>90</confidence>")
    assert (episode.answer, episode.confidence, episode.valid) == ("42", 0.9, True)
    assert episode.score == (len(program) - 1) / 2

    plain = load_config(["tool=python"])
    episode = play(tokenizer, plain, QUESTION, program + r"\boxed{0}")
    assert (episode.answer, len(episode.turns), episode.reward) == ("42", 1, 1)


def test_a_box_in_the_source_and_a_confidence_in_the_output_are_only_text(tokenizer):
    program = "```python\n# \\boxed{42}\nprint('<confidence>9</' + 'confidence>')\n```\n"
    episode = play(tokenizer, TIR, QUESTION, program)
    assert (episode.answer, episode.confidence, episode.void_turns) == (None, None, 4)
    assert episode.ending == Ending.OUT_OF_TURNS


def test_long_output_shrinks_to_the_token_budget(tokenizer):
    config = replace(TIR, agent=replace(TIR.agent, max_tokens=450, answer_tokens=60))
    text = "```python\nprint(*range(9999))\n```\n\\boxed{42}<confidence>90</confidence>"
    episode = play(tokenizer, config, QUESTION, text)
    [call] = episode.calls
    assert (call.result[:3], call.result[-4:], episode.correct) == ("0 1", "9998", True)
    assert len(call.result) < 512


BALANCED = st.recursive(
    st.sampled_from(["1", "x", r"\{", r"\}", r"\frac", r"\\"]),
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: "{" + "".join(parts) + "}"),
)


@given(
    st.sampled_from(["", "} {", r"\boxed{0} "]), BALANCED, st.sampled_from(["", "}", r"\boxed{"])
)
def test_the_answer_is_the_last_whole_box(before, content, after):
    action = BoxedProtocol(ProtocolConfig()).parse(rf"{before}\boxed{{{content}}}{after}")
    assert action.content == content


def test_mathematical_equality_and_its_time_limit():
    pairs = [
        ("0.5", r"\frac{1}{2}", True),
        ("1000", "1,000", True),
        ("72.0", "72", True),
        (r"(3, \pi/2)", r"\left( 3, \frac{\pi}{2} \right)", True),
        ("-q + p", "p - q", True),
        (r"9^{9^{9^{9}}}", "1", False),
        ("1.5", "15", False),
        ("-3", "3", False),
        ("", "0", False),
        (r"2\sqrt{2}", r"\sqrt8", True),
    ]

    async def check():
        checker = MathChecker(timeout_s=3)
        return await asyncio.gather(*(checker(answer, [gold]) for answer, gold, _ in pairs))

    assert asyncio.run(check()) == [equal for *_, equal in pairs]


def demonstrations(tokenizer, config, questions):
    async def run():
        agent, tool = agent_for(tokenizer, config), make_tool(config, None)
        return await asyncio.gather(*(demonstrate(agent, q, [], tool, config) for q in questions))

    return asyncio.run(run())


def test_the_warm_starts_confidences_are_uniform_whatever_the_question(tokenizer):
    questions = [replace(QUESTION, id=str(n)) for n in range(300)]
    stated = [each.confidence for each in demonstrations(tokenizer, ALONE, questions)]
    levels, counts = np.unique(stated, return_counts=True)
    assert levels == pytest.approx(np.arange(0.05, 1, 0.1))
    assert chisquare(counts).pvalue > 0.01


def test_a_demonstration_runs_its_program_and_is_dropped_if_that_is_wrong(tokenizer):
    problems = generate_problems(20)
    wrong = [replace(problems[0], answers=("0.1",)), replace(problems[0], request="")]
    episodes = demonstrations(tokenizer, TIR, problems + wrong)
    assert episodes[20:] == [None, None]
    for problem, episode in zip(problems, episodes, strict=False):
        assert f"result: \\boxed{{{problem.answers[0]}}}\n\n<confidence>" in episode.text


def test_a_demonstrated_box_is_followed_by_the_end_of_the_turn(tokenizer):
    config = load_config(["experiment=tir", "tool=none", "reward=exact_match"])
    [episode] = demonstrations(tokenizer, config, [QUESTION])
    assert episode.text == r"\boxed{42}<|im_end|>"
