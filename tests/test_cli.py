import json
import subprocess
import sys

import pytest

from cas_dist.cli import main
from cas_dist.config.loading import CONF, load_config

HEAVY = {"ray", "torch", "transformers", "vllm", "deepspeed", "faiss"}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [json.dumps({"question": f"Why {n}?", "answer": "So"}) for n in range(20)]
    (tmp_path / "q.jsonl").write_text("\n".join(rows))
    (tmp_path / "bad.jsonl").write_text('{"text": "fine"}\n{"title": "only"}')
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train retreival.alpha=0.1", "did you mean retrieval.alpha?"),
        ("train +gamma=0.1", "or aci.gamma?"),
        ("train experiment=dmeo", "choose from car, cas,"),
        ("train demo", "name=value"),
        ("train retrieval.alpha=1.5", "retrieval.alpha=1.5: input should be less than 1"),
        ("train retrieval.rule=best", "'lac' or 'top_k'"),
        ("train steps=many", "steps=many"),
        ("train steps=[1", "cannot read the overrides"),
        ("train grpo.learning_rate=nan", "grpo.learning_rate"),
        ("train grpo.group_size=1", "grpo.group_size=1"),
        ("train agent.max_tokens=10", "answer_tokens must be less than max_tokens"),
        ("train protocol.prompt_file=q.jsonl", "must hold {question}"),
        ("train protocol.prompt_file=none.txt", "none.txt"),
        ("train", "questions= is missing"),
        ("train questions=none.jsonl", "none.jsonl: there is no such file"),
        ("train questions=q.jsonl", "corpus= or index= is missing"),
        ("train experiment=smoke model=MODEL encoder=MODEL run=used", "already holds files"),
        ("train experiment=smoke splits.test=5000", "leave none"),
        ("train experiment=smoke model=./no/such/model", "./no/such/model"),
        ("train experiment=smoke model=MODEL agent.max_tokens=9999", "more than the 2048"),
        ("train questions=q.jsonl index=used model=MODEL agent.max_tokens=999", "not an index"),
        ("index corpus=bad.jsonl index=new encoder=MODEL", "bad.jsonl, line 2"),
        ("index corpus=bad.jsonl index=used", "already holds files"),
        ("calibrate questions=q.jsonl index=used", "out= is missing"),
        ("eval run=used", "no exported model"),
        ("ask run=used Why?", "no exported model"),
        ("ask Why not?", "one question, in quotes"),
        ("ask Why? abstension.delta=0.1", "did you mean abstention.delta?"),
        ("train labels.source=teacher", "needs teacher.url"),
        ("train teacher.model=m teacher.url=http://me:secret@localhost", "no password"),
        ("train experiment=smoke retrieval.calibration_questions=11", "only 10"),
        ("train reward.name=mscr", "needs protocol.confidence=true"),
        ("train experiment=tir tool=search", "needs protocol.style=tags"),
        ("train experiment=smoke model=MODEL tool=nowhere:f", "No module named 'nowhere'"),
        ("eval questions=q.jsonl tool=none evaluation.samples=4", "greedy samples"),
        ("inspect questions=[q.jsonl,q.jsonl]", "names a file twice"),
        ("train cluster.gpus=8", "needs cluster=one_gpu"),
        ("train cluster=node cluster.tensor_parallel=3", "engines take 6 GPUs, and the ranks 8"),
        ("train cluster=multi_node cluster.gpus=1", "take 2 GPUs, and gpus is 1"),
        ("train cluster=node grpo.max_staleness=1", "needs cluster.layout=separate"),
        ("inspect", "name one file"),
        ("report", "name one run folder"),
        ("report used", "used is not a run"),
        ("train seed=0,1", "add --multirun"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_heavy_loads(workspace, tiny_model, command, cause):
    script = (
        "import sys; from cas_dist.cli import main; status = main(); "
        f"print(*{HEAVY} & sys.modules.keys()); sys.exit(status)"
    )
    arguments = command.replace("MODEL", tiny_model).split()
    ran = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.strip(), ran.stderr.count("\n")) == (1, "", 1)
    assert cause in ran.stderr


def test_paths_may_hold_what_hydras_grammar_rejects(workspace, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(workspace))
    name = "Zoë's (new), [1]=2.jsonl"
    (workspace / "q.jsonl").rename(workspace / name)
    assert main(["inspect", f"questions=~/{name}"]) == 0
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert first == {"id": "0", "question": "Why 0?", "answers": ["So"]}


def test_saved_settings_come_back_to_the_letter():
    prompt = r"Use ${x}$ and $\frac{1}{2}$. {question}"
    config = load_config(["seed=3", "run=/runs/${seed}"], saved={"protocol": {"prompt": prompt}})
    assert (config.protocol.prompt, config.run) == (prompt, "/runs/3")


@pytest.mark.parametrize("experiment", [file.stem for file in (CONF / "experiment").iterdir()])
def test_the_command_line_beats_every_experiment(experiment):
    overrides = ["cluster=gpu", "steps=7", "reward=exact_match", "tool=none", "model=007"]
    config = load_config([*overrides, f"experiment={experiment}"])
    assert (config.cluster.device, config.steps, config.model) == ("cuda", 7, "007")
