import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.play import play

from cas_dist.config.loading import load_config
from cas_dist.data.records import Question
from cas_dist.errors import InputError, RunError
from cas_dist.runs.export import exported_config

DOCS = Path(__file__).parent.parent / "docs"


def test_the_library_page_runs_without_anything_heavy():
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "library.md").read_text(), re.DOTALL)
    blocks = [block for block in blocks if "cas_dist.api" not in block]  # that needs a trained run
    script = "\n".join([*blocks, "import sys; print({'torch', 'ray', 'hydra'} & {*sys.modules})"])
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (len(blocks) > 3, ran.stderr, ran.stdout) == (True, "", "set()\n")


@pytest.fixture
def mine(tmp_path, monkeypatch):
    [source] = re.findall(r"```python\n(.*?)```", (DOCS / "tools.md").read_text(), re.DOTALL)
    broken = "async def nan(episode): return float('nan')\ndef down(request): raise OSError('down')"
    (tmp_path / "mine.py").write_text(f"{source}\n{broken}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


QUESTION = Question("q", "What is the capital of Peru?", ("Lima",))
TURNS = "<think>a</think><search>Peru</search><think>b</think><answer>Lima</answer>"


def test_the_tool_and_the_reward_of_the_docs(mine, tokenizer):
    config = load_config(["tool=mine:atlas", "reward=mine:frugal"])
    episode = play(tokenizer, config, QUESTION, TURNS)
    assert "Give it a country" in tokenizer.decode(episode.tokens)
    assert "<information>Lima</information>" in episode.text
    assert episode.reward == 0.9


def test_a_users_mistakes_are_named(mine, tokenizer):
    episode = play(tokenizer, load_config(["tool=mine:down"]), QUESTION, TURNS)
    assert (episode.usable, episode.failure) == (False, "OSError('down')")
    with pytest.raises(RunError, match="reward=mine:nan, on question q, gave nan"):
        play(tokenizer, load_config(["tool=none", "reward=mine:nan"]), QUESTION, TURNS)


def test_an_exported_model_names_neither_code_to_run_nor_an_address(tmp_path):
    settings = {"tool": {"name": "mine:atlas"}, "reward": {"name": "mine:frugal"}}
    settings["web"] = {"url": "http://127.0.0.1:1"}
    (tmp_path / "agent.json").write_text(json.dumps({"format": 1, "settings": settings}))
    with pytest.raises(InputError, match="add tool.name=mine:atlas"):
        exported_config([f"model={tmp_path}"])
    config = exported_config([f"model={tmp_path}", "tool.name=mine:atlas"])
    assert (config.reward.name, config.web) == ("exact_match", load_config([]).web)
