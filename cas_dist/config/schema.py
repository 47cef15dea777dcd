"""The settings, each documented where it is declared."""

import re
from dataclasses import field
from typing import Annotated, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Level = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
PLUGIN = r"[\w.]+:[\w.]+"
Files = str | tuple[str, ...] | None
Tag = Annotated[str, Field(pattern=r"^[\w-]+$")]


@dataclass(frozen=True, config=STRICT)
class ProtocolConfig:
    """How the policy is prompted, and the tags it writes."""

    style: Literal["tags", "boxed"] = "tags"
    """`boxed` is for mathematics: a fenced block is a call, and `\\boxed{}` holds the answer."""
    tags: tuple[Tag, Tag, Tag, Tag] = ("think", "search", "information", "answer")
    """The names of the reasoning, query, result and answer tags."""
    prompt: str = (
        "Answer the question. Begin each turn by reasoning in <{reasoning}></{reasoning}>. "
        "Then either look something up with <{query}>a query</{query}> and read the "
        "<{result}> that comes back, or finish with <{answer}>a short answer</{answer}>."
        "{confidence_request}\n\nQuestion: {question}"
    )
    """The user's message. docs/configuration.md lists what is filled in."""
    prompt_file: str | None = None
    """A text file that replaces `prompt`."""
    prompt_from_data: bool = False
    """Use each question's own `prompt` column, as verl's parquet files have."""
    result_as_turn: bool = False
    """Return a result as a new chat turn instead of continuing the policy's own."""
    confidence: bool = False
    """Ask for a confidence after the answer. The rewards that score one turn this on."""
    confidence_tag: Tag = "confidence"
    """The name of its tag."""
    confidence_request: str = (
        "After the answer, write in <{confidence}></{confidence}> how likely it is to be right, "
        "from 0 to 100."
    )
    """The words that ask for it."""
    thinking: bool | None = None
    """Qwen3's switch in the chat template. By default the template decides."""

    def __post_init__(self) -> None:
        if len({*self.tags, self.confidence_tag}) <= len(self.tags):
            raise ValueError("the tags must all differ")
        if self.prompt.count("{question}") != 1:
            raise ValueError("the prompt must hold {question} once")


@dataclass(frozen=True, config=STRICT)
class AgentConfig:
    """The limits of one episode."""

    max_turns: Annotated[int, Field(ge=2, le=100)] = 4
    """Policy turns, the answer included."""
    max_tokens: PositiveInt = 3200
    """The whole episode: prompt, policy turns and results."""
    turn_tokens: PositiveInt = 500
    """The most that the policy may write in one turn."""
    answer_tokens: PositiveInt = 128
    """Room that a prompt or a result must leave for the policy's next turn."""

    def __post_init__(self) -> None:
        if self.answer_tokens >= self.max_tokens:
            raise ValueError("answer_tokens must be less than max_tokens")


@dataclass(frozen=True, config=STRICT)
class ToolConfig:
    """What the policy can call, and what happens when that fails."""

    name: Annotated[str, Field(pattern=rf"^(search|web|python|none|{PLUGIN})$")] = "search"
    """Set it as `tool=NAME` or `tool=module:function`, which bring the prompt too."""
    max_chars: Annotated[int, Field(ge=16, le=65_536)] = 2000
    """A longer text from a tool loses its middle."""
    concurrency: PositiveInt | None = None
    """Calls at once from each engine. By default a core each for `python`, and 32 for your own."""
    timeout_s: PositiveFloat = 120.0
    """A call that takes longer has failed. A search of an index has `cluster.timeout_s`."""
    max_failure_rate: Share = 0.1
    """The run stops when the tool fails in a larger share of a batch's episodes."""


@dataclass(frozen=True, config=STRICT)
class PythonConfig:
    """The limits of one program in the sandbox."""

    time_s: Annotated[int, Field(ge=1, le=600)] = 5
    """Seconds of computing. It may take four times as long by the clock."""
    memory_mib: Annotated[int, Field(ge=256)] = 1024
    """Of address space."""
    scratch_mib: PositiveInt = 8
    """Its private `/tmp`. It may print as much again."""


@dataclass(frozen=True, config=STRICT)
class RewardConfig:
    """What an episode earns."""

    name: Annotated[str, Field(pattern=rf"^(exact_match|accuracy|brier|mscr|{PLUGIN})$")] = (
        "exact_match"
    )
    """Set it as `reward=NAME` or `reward=module:function`."""
    matching: Literal["text", "math"] = "text"
    """Answers are equal as normalised text, or by math-verify."""
    check_timeout_s: PositiveFloat = 5.0
    """An answer that math-verify takes longer over is wrong."""
    format_weight: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    """The part of `exact_match` that is earned by following the grammar."""
    format_penalty: NonNegativeFloat = 0.2
    """What `accuracy`, `brier` and `mscr` subtract for breaking it."""
    brier_weight: NonNegativeFloat = 1.0
    """λ: the weight of the squared error in `brier`."""
    right_weight: NonNegativeFloat = 1.0
    """β₁: what `mscr` adds for being sure and right."""
    wrong_weight: NonNegativeFloat = 1.0
    """β₂: what it takes for being sure and wrong. Honesty pays only when the two are equal."""


@dataclass(frozen=True, config=STRICT)
class RetrievalConfig:
    """How passages are found, and how many are shown."""

    rule: Literal["aps", "aps_inclusive", "lac", "top_k"] = "aps"
    """`top_k` shows a fixed number of passages, and the others a calibrated one."""
    guarantee: Literal["conditional", "marginal"] = "conditional"
    """Whether `alpha` is a share of the searches whose pool holds the evidence, or of all."""
    alpha: Level = 0.05
    """The share of searches that may fail to show evidence."""
    pool_size: Annotated[int, Field(ge=1, le=1000)] = 10
    """Candidates fetched for each search."""
    temperature: PositiveFloat = 0.01
    """Of the softmax that turns a pool's similarities into probabilities."""
    top_k: PositiveInt = 3
    """Passages shown under `rule=top_k`."""
    min_passages: PositiveInt = 1
    """The fewest that a calibrated rule shows."""
    calibration_questions: PositiveInt | None = None
    """How many calibration questions fit q̂; by default half. The others fit abstention."""
    track: bool = True
    """Move q̂ after each training step, by the policy's own searches."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.02
    """The step size of that tracking."""
    window: PositiveInt = 2000
    """How many recent searches the tracked q̂ is a quantile of."""
    refit: bool = True
    """Fit q̂ again for each evaluation and the export. When off, they use the initial policy's."""
    shards: PositiveInt = 1
    """FAISS actors, each with a part of the passages. Any number can serve any index."""
    replicas: PositiveInt = 1
    """Copies of every shard, which search different batches at once."""
    device: Literal["cpu", "cuda"] = "cpu"
    """With `cuda`, shards are held by faiss-gpu in fp16, and queries are encoded on a GPU."""
    factory: str = "Flat"
    """A FAISS factory string. Any other than `Flat` is approximate, and has its recall measured."""
    search_parameters: str = ""
    """For such an index, as in `nprobe=32` or `efSearch=128`."""
    cache_mib: NonNegativeInt = 256
    """Memory for the results of recent queries."""
    batch_size: PositiveInt = 256
    """The most queries that are encoded and searched together."""
    query_prefix: str = "query: "
    """What the encoder expects before a query. It is fixed when an index is built."""
    passage_prefix: str = "passage: "
    """The same, before a passage."""

    def __post_init__(self) -> None:
        if self.rule == "top_k" and self.top_k > self.pool_size:
            raise ValueError("top_k cannot be more than pool_size")
        if self.rule != "top_k" and self.min_passages > self.pool_size:
            raise ValueError("min_passages cannot be more than pool_size")
        if self.search_parameters and self.is_exact:
            raise ValueError("search_parameters need a factory other than Flat")

    @property
    def is_exact(self) -> bool:
        return self.factory == "Flat"


@dataclass(frozen=True, config=STRICT)
class ColumnsConfig:
    """The names that your files use, where they are not the usual ones. `a.b` is nested."""

    id: str | None = None
    """Of a question."""
    question: str | None = None
    answers: str | None = None
    gold_passage_ids: str | None = None
    data_source: str | None = None
    passage_id: str | None = None
    title: str | None = None
    text: str | None = None


@dataclass(frozen=True, config=STRICT)
class CorporaConfig:
    """How files become passages."""

    passage_chars: Annotated[int, Field(ge=50)] = 800
    """Text and Markdown are cut into passages of at most this length."""
    prefix_ids: bool = False
    """Start each id with its file's name, for files that use the same ids."""


@dataclass(frozen=True, config=STRICT)
class LabelsConfig:
    """How evidence is recognised."""

    source: Literal["auto", "gold_ids", "gold_titles", "teacher", "answer"] = "auto"
    """`auto` takes the first of the others that a question has."""


@dataclass(frozen=True, config=STRICT)
class EndpointConfig:
    """An outside service. Its key is never a setting."""

    url: str | None = None
    """The base address."""
    timeout_s: PositiveFloat = 60.0
    """Of one attempt."""
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    """Further attempts after a timeout, a rate limit or a server's error."""
    concurrency: Annotated[int, Field(ge=1, le=100)] = 16
    """The most requests in flight from one process."""
    rate_per_s: PositiveFloat | None = None
    """The most requests that one process starts in a second, retries included."""

    def __post_init__(self) -> None:
        if self.url is not None and not re.fullmatch(r"https?://[^\s@?#/][^\s@?#]*", self.url):
            raise ValueError("url must be http(s)://host/path, with no password or query in it")


@dataclass(frozen=True, config=STRICT)
class TeacherConfig(EndpointConfig):
    """An OpenAI-compatible model that labels evidence. `url` turns it on, and ends in `/v1`."""

    model: str | None = None
    """Its name at that endpoint."""
    temperature: NonNegativeFloat | None = 0.0
    """`null` sends none, for models that refuse one."""
    max_failure_rate: Share = 0.1
    """The run stops when a larger share of a batch's episodes could not be labelled."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.url is None) != (self.model is None):
            raise ValueError("url and model are needed together")


@dataclass(frozen=True, config=STRICT)
class WebConfig(EndpointConfig):
    """Serper, for `tool=web`. One process makes all of a job's requests."""

    url: str = "https://google.serper.dev"
    rate_per_s: PositiveFloat | None = 5.0


@dataclass(frozen=True, config=STRICT)
class RetrieverConfig(EndpointConfig):
    """A server of Search-R1's protocol. Its `url` replaces the index, and ends in `/retrieve`."""

    concurrency: Annotated[int, Field(ge=1, le=100)] = 1
    """Batches in flight. Search-R1's own server is not safe with more."""


@dataclass(frozen=True, config=STRICT)
class ServeConfig:
    """The limits of `cas serve`."""

    max_request_mib: PositiveInt = 16
    """The size of a request."""
    max_queries: PositiveInt = 16_384
    """Queries that may wait, over all requests."""
    max_questions: PositiveInt = 256
    """The same for `/ask`."""


@dataclass(frozen=True, config=STRICT)
class AbstentionConfig:
    """The promise on answers. Both values can change after calibration."""

    max_error: Level = 0.2
    """The share of the answers given that may be wrong."""
    delta: Level = 0.1
    """The chance that the calibration questions mislead, so that the promise is false."""


@dataclass(frozen=True, config=STRICT)
class AciConfig:
    """Adaptive conformal inference, which lowers the weight of unsure episodes."""

    enabled: bool = True
    """When off, every episode has weight 1."""
    target: Level = 0.25
    """The long-run share of episodes to flag."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The step size of the level's update."""
    window: PositiveInt = 2000
    """How many recent scores the threshold is a quantile of."""
    flagged_weight: Share = 0.5
    """The weight of a flagged episode."""
    smoothing: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The newest error's share in a moving average. Below 1, the error bound is lost."""
    clip: Annotated[float, Field(ge=0, lt=0.5)] | None = None
    """Keep the level this far inside 0 and 1. The error bound is then lost."""


@dataclass(frozen=True, config=STRICT)
class GrpoConfig:
    """The batches and the objective of reinforcement learning."""

    questions_per_step: PositiveInt = 512
    """Questions rolled out between two weight syncs."""
    questions_per_update: PositiveInt = 256
    """Questions in one optimiser step."""
    max_staleness: Annotated[int, Field(ge=0, le=16)] | None = None
    """Steps by which rollouts may run ahead of the learner. 1 on separate GPUs, and else 0."""
    group_size: Annotated[int, Field(ge=2)] = 5
    """Episodes for each question."""
    temperature: Annotated[float, Field(ge=0.01)] = 1.0
    """Of sampling. The learner scores tokens at the same temperature."""
    learning_rate: PositiveFloat = 1e-6
    """Of AdamW, constant after the warm-up."""
    warmup_steps: NonNegativeInt = 100
    """Steps over which the learning rate rises linearly."""
    clip: Level = 0.2
    """How far the probability ratio may move from 1."""
    dual_clip: Annotated[float, Field(gt=1)] = 3.0
    """The largest ratio that counts when the advantage is negative."""
    kl_weight: NonNegativeFloat = 0.001
    """Of the penalty for leaving the initial policy. At 0 no reference model is loaded."""
    divide_by_std: bool | None = None
    """Standardise advantages. By default only without a stated confidence, which it distorts."""
    confidence_weight: PositiveFloat | None = 4.0
    """Of the confidence's own advantage, under `brier` and `mscr`. `null` uses the episode's."""
    confidence_spread: NonNegativeFloat = 0.8
    """The width of the range of confidences that the policy is paid to keep trying, at first."""
    confidence_spread_steps: PositiveInt = 100
    """Steps over which that width falls to 0."""
    tied_keep_rate: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of groups with equal rewards whose KL term is computed. 1 is exact."""
    recompute_logprobs: bool = False
    """Take the ratio against the learner's log-probabilities instead of the sampler's."""
    drop_void_episodes: bool = False
    """Leave episodes with a void turn out of the loss. Their reward stays in the group."""


@dataclass(frozen=True, config=STRICT)
class WarmStartConfig:
    """Supervised training on demonstrations, before reinforcement learning."""

    questions: NonNegativeInt = 0
    """Training questions to build demonstrations from. 0 skips the warm start."""
    batch_size: PositiveInt = 8
    """Demonstrations in one optimiser step."""
    learning_rate: PositiveFloat = 2e-4
    """The peak, from which the rate falls linearly."""
    max_passages: PositiveInt = 2
    """Each demonstrated search shows between one and this many passages."""


@dataclass(frozen=True, config=STRICT)
class LearnerConfig:
    """How DeepSpeed computes an update."""

    zero_stage: Literal[2, 3] = 2
    """2 shards the optimiser and gradients over the ranks; 3 shards the weights too."""
    offload: bool = False
    """Keep the optimiser and its fp32 weights in host memory."""
    lora_rank: NonNegativeInt = 0
    """Train only an adapter of this rank on each matrix of the layers. 0 trains every weight."""
    lora_alpha: PositiveFloat = 32.0
    """The adapter is scaled by this over its rank."""
    micro_batch_tokens: PositiveInt = 3072
    """Tokens in one forward pass. A longer episode gets a pass of its own."""
    output_chunk_tokens: PositiveInt = 1024
    """Tokens whose logits exist at one time."""
    gradient_checkpointing: bool | Literal["auto"] = "auto"
    """`auto` recomputes only as many layers as memory requires."""
    max_grad_norm: PositiveFloat = 1.0
    """Gradients are clipped to this norm."""
    weight_decay: NonNegativeFloat = 0.01
    """Of AdamW."""
    max_skipped_updates: PositiveInt = 3
    """The run stops after this many updates in a row with a non-finite gradient."""


@dataclass(frozen=True, config=STRICT)
class CheckpointConfig:
    """When a run is saved, besides at its end, at a signal and at each best validation."""

    every_minutes: PositiveFloat = 20.0
    every_steps: PositiveInt | None = None
    keep: Annotated[int, Field(ge=2)] = 2
    """The newest ones, so that a damaged one has another behind it. The best is kept as well."""


@dataclass(frozen=True, config=STRICT)
class LoggingConfig:
    """Where each step's figures go, besides `metrics.jsonl`."""

    tensorboard: bool = True
    """To `tensorboard/` in the run folder."""
    wandb: str | None = None
    """A Weights & Biases project, as `NAME` or `ENTITY/NAME`. It gets the settings too."""


@dataclass(frozen=True, config=STRICT)
class GuardConfig:
    """Against training that gets worse."""

    validate_every: PositiveInt | None = 25
    """Steps between scorings of the validation questions. The best of them is exported."""
    patience: PositiveInt | None = 10
    """The run stops after this many steps in a row below the floor. `null` never stops it."""
    floor: Level = 0.3
    """As a share of the best mean of that many steps, in exact match or in valid episodes."""


@dataclass(frozen=True, config=STRICT)
class SplitsConfig:
    """How many questions are held out of training."""

    test: PositiveInt | None = None
    """Only reported. By default 20%, and at most 1,000."""
    calibration: PositiveInt | None = None
    """They fit the thresholds. By default 15%, and at most 1,000."""
    validation: NonNegativeInt | None = None
    """They choose the checkpoint to export. By default 5%, and at most 1,000."""


@dataclass(frozen=True, config=STRICT)
class EvaluationConfig:
    """Scoring on held-out questions."""

    temperatures: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.0,)
    """One evaluation at each; 0 is greedy. An exported model is calibrated at the first."""
    samples: Annotated[int, Field(ge=1, le=1024)] = 1
    """For `cas eval`: episodes for each question, which give pass@k."""
    before_training: bool = True
    """For `cas train`: score the initial policy too. Runs that share it need that only once."""


@dataclass(frozen=True, config=STRICT)
class PilotConfig:
    """The untrained models of `cas pilot`."""

    prompted: str | None = None
    """With the tool. By default the model that the run's reinforcement learning started from."""
    no_tool: str | None = None
    """Without it. By default the same."""


@dataclass(frozen=True, config=STRICT)
class ClusterConfig:
    """The machines and processes."""

    address: str | None = None
    """A Ray cluster to join. By default that of `RAY_ADDRESS`, or else a private local one."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Of the engines and the learner."""
    gpus: PositiveInt | None = None
    """How many to use. They are divided among whichever of the next two are not given."""
    rollout_workers: PositiveInt | None = None
    """vLLM engines. Without `gpus`, one by default."""
    learner_ranks: PositiveInt | None = None
    """DeepSpeed processes. The same."""
    layout: Literal["separate", "colocated"] = "separate"
    """Engines and ranks have their own GPUs, or take turns on the same ones."""
    tensor_parallel: PositiveInt = 1
    """The GPUs of each engine, all on one node."""
    weight_transfer: Literal["auto", "portable"] = "auto"
    """`auto` is NCCL between separate GPUs, CUDA IPC on shared ones, and otherwise through Ray."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it. Master weights are always fp32."""
    episodes_per_engine: PositiveInt = 128
    """The most that run at once. Too many push each other's prefixes out of the cache."""
    cpu_cache_gib: PositiveInt = 2
    """The key-value cache of each engine on a CPU."""
    gpu_gb: PositiveFloat = 80.0
    """For `dry_run`: the memory of one GPU. A real run asks the GPU."""
    wait_s: PositiveFloat = 30.0
    """For GPUs to join the cluster or become free. Raise it where an autoscaler adds nodes."""
    timeout_s: PositiveFloat = 3600.0
    """The longest wait for an actor: to start, to finish an update, or for its next group."""
    max_restarts: NonNegativeInt = 3
    """Of a lost actor, and then of the whole run, before either must have made progress."""

    def __post_init__(self) -> None:
        if self.gpus and not self.on_gpus:
            raise ValueError("gpus needs cluster=one_gpu, node or multi_node")
        used = self.engines() * self.tensor_parallel
        if self.shares_gpus and used != self.ranks:
            raise ValueError(f"colocated engines take {used} GPUs, and the ranks {self.ranks}")
        used += self.ranks * (not self.shares_gpus)
        if self.gpus and used != self.gpus:
            raise ValueError(f"the engines and ranks take {used} GPUs, and gpus is {self.gpus}")

    @property
    def on_gpus(self) -> bool:
        return self.device == "cuda"

    @property
    def shares_gpus(self) -> bool:
        return self.on_gpus and self.layout == "colocated"

    @property
    def ranks(self) -> int:
        sampling = (self.rollout_workers or 1) * self.tensor_parallel
        if self.shares_gpus:
            return self.learner_ranks or self.gpus or sampling
        if self.gpus and not self.rollout_workers:  # about half, in whole engines
            sampling *= max(1, self.gpus // 2 // sampling)
        return self.learner_ranks or max(1, (self.gpus or 0) - sampling)

    def engines(self, beside_learner: bool = True) -> int:
        spare = self.ranks if self.shares_gpus else (self.gpus or 0) - self.ranks * beside_learner
        return self.rollout_workers or max(1, spare // self.tensor_parallel)

    @property
    def transfer(self) -> str:
        if self.weight_transfer == "portable" or not self.on_gpus:
            return "portable"
        return "ipc" if self.shares_gpus else "nccl"


@dataclass(frozen=True, config=STRICT)
class Config:
    """All settings. Each command reads those it needs."""

    model: str = "Qwen/Qwen2.5-3B-Instruct"
    """The policy: a hub name or a folder."""
    encoder: str | None = None
    """A hub name or a folder. By default the index's own, and e5-small-v2 for a new index."""
    questions: Files = None
    """A file of questions and answers, `[a list, of files]`, a pattern, or a name on the hub."""
    qrels: Files = None
    """BEIR's judgements for those questions. By default those beside `queries.jsonl`."""
    benchmarks: Files = None
    """For `cas train`: further questions, on which the trained agent is scored set by set."""
    corpus: Files = None
    """Passages, named in the same ways, or a folder of text and Markdown."""
    faiss_index: Files = None
    """A flat FAISS index of `corpus`, or its parts, to import instead of encoding."""
    paper_data: bool = False
    """Where questions or passages are not given, fetch those of the CAS paper."""
    index: str | None = None
    """An index folder. It is built from `corpus` when it does not exist."""
    calibration: str | None = None
    """For `cas eval`: a file written by `cas calibrate` or exported with a model."""
    demo_world: Annotated[int, Field(ge=10, le=10_000)] | None = None
    """Without `questions`, generate a world of this many people, or as many problems in `boxed`."""
    run: str | None = None
    """The run folder. By default an unfinished one of these settings, or a new one."""
    out: str | None = None
    """Where `cas calibrate`, `eval`, `ask` and `pilot` write."""
    cache: str = "runs/cache"
    """Where indexes, warm starts, first calibrations and services' replies are kept."""
    steps: PositiveInt | None = None
    """By default, one pass over the training questions."""
    seed: NonNegativeInt = 0
    """Of sampling and of the order of training. The splits do not depend on it."""
    dry_run: bool = False
    """For `cas train`: print the placement and its estimated memory, and start nothing."""
    host: str = "127.0.0.1"
    """Where `cas serve` listens."""
    port: Annotated[int, Field(ge=0, le=65_535)] = 8000
    """At 0 it takes a free one."""

    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    corpora: CorporaConfig = field(default_factory=CorporaConfig)
    protocol: ProtocolConfig = field(default_factory=ProtocolConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    tool: ToolConfig = field(default_factory=ToolConfig)
    python: PythonConfig = field(default_factory=PythonConfig)
    web: WebConfig = field(default_factory=WebConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    retrieval: RetrievalConfig = field(default_factory=RetrievalConfig)
    retriever: RetrieverConfig = field(default_factory=RetrieverConfig)
    serve: ServeConfig = field(default_factory=ServeConfig)
    labels: LabelsConfig = field(default_factory=LabelsConfig)
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    abstention: AbstentionConfig = field(default_factory=AbstentionConfig)
    aci: AciConfig = field(default_factory=AciConfig)
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    learner: LearnerConfig = field(default_factory=LearnerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logging: LoggingConfig = field(default_factory=LoggingConfig)
    guard: GuardConfig = field(default_factory=GuardConfig)
    splits: SplitsConfig = field(default_factory=SplitsConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    pilot: PilotConfig = field(default_factory=PilotConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        if self.labels.source == "teacher" and self.teacher.url is None:
            raise ValueError("labels.source=teacher needs teacher.url and teacher.model")
        if self.reward.name in ("accuracy", "brier", "mscr") and not self.protocol.confidence:
            raise ValueError(f"reward={self.reward.name} needs protocol.confidence=true")
        style = "tags" if self.searches else "boxed" if self.tool.name == "python" else None
        if style not in (None, self.protocol.style):
            raise ValueError(f"tool={self.tool.name} needs protocol.style={style}")
        if self.cluster.shares_gpus and self.max_staleness:
            raise ValueError("grpo.max_staleness needs cluster.layout=separate")

    @property
    def max_staleness(self) -> int:
        by_default = int(self.cluster.on_gpus and not self.cluster.shares_gpus)
        return by_default if self.grpo.max_staleness is None else self.grpo.max_staleness

    @property
    def searches(self) -> bool:
        return self.tool.name in ("search", "web")

    @property
    def searches_index(self) -> bool:
        return self.tool.name == "search" and self.retriever.url is None

    @property
    def has_retrieval_threshold(self) -> bool:
        return self.searches and self.retrieval.rule != "top_k"
