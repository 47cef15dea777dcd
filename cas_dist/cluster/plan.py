"""Which actor goes on which GPU, and the memory that it is expected to need. No Ray is needed."""

from dataclasses import dataclass
from pathlib import Path

from cas_dist.config import Config
from cas_dist.data import paper
from cas_dist.display import byte_size
from cas_dist.errors import InputError
from cas_dist.hub import find_model
from cas_dist.retrieval.index import MANIFEST, Index
from cas_dist.retrieval.shard import exact_shard_bytes, faiss_file, shard_bytes

CONTEXT_BYTES = 1e9  # of each process on a GPU, with its communication buffers
ENGINE_WORK_BYTES = 3e9  # activations, logits and CUDA graphs
ENCODER_BYTES = 2e9
TRANSFER_BYTES = 3e9  # buffers of a weight sync, on either side
USABLE_SHARE = 0.95


@dataclass(frozen=True)
class Seat:
    """An actor's place: some of the GPUs of one bundle, which lie on one node."""

    bundle: int
    gpus: tuple[int, ...]


@dataclass(frozen=True)
class Load:
    """The bytes that one actor needs on one GPU."""

    name: str
    resting: float
    working: float = 0.0  # beyond that, and only in its own phase


class Plan:
    def __init__(self, config: Config, trains: bool) -> None:
        cluster, retrieval = config.cluster, config.retrieval
        self._config, self.trains, width = config, trains, cluster.tensor_parallel
        self.shape = find_model(config.model, "model").shape
        if self.shape.key_heads % width:
            raise InputError(
                f"cluster.tensor_parallel={width} must divide the model's "
                f"{self.shape.key_heads} key-value heads"
            )
        self.engines = [Seat(n, tuple(range(width))) for n in range(cluster.engines(trains))]
        singly = [Seat(seat.bundle, (gpu,)) for seat in self.engines for gpu in seat.gpus]
        apart = [Seat(len(self.engines) + n, (0,)) for n in range(cluster.ranks)]
        self.ranks = (singly if cluster.shares_gpus else apart) if trains else []
        on_gpu = config.searches_index and retrieval.device == cluster.device == "cuda"
        count = retrieval.shards * retrieval.replicas * on_gpu
        self.shards = [singly[n % len(singly)] for n in range(count)]
        self.encoder = singly[-1:] * on_gpu
        self.bundles = [width] * len(self.engines)
        self.bundles += [1] * len(self.ranks) * (not cluster.shares_gpus)

    def loads(self) -> dict[Seat, list[Load]]:
        """For each GPU, all but its engine's key-value cache, which takes what is left."""
        roles = [
            ("engine", self.engines, *self._engine_bytes()),
            ("learner", self.ranks, *self._learner_bytes()),
            ("shard", self.shards, (self.shard_bytes() or 0) + CONTEXT_BYTES, 0),
            ("encoder", self.encoder, ENCODER_BYTES, 0),
        ]
        loads: dict[Seat, list[Load]] = {}
        for role, seats, *sizes in roles:
            for number, seat in enumerate(seats):
                for gpu in seat.gpus:
                    load = Load(f"{role} {number}", *sizes)
                    loads.setdefault(Seat(seat.bundle, (gpu,)), []).append(load)
        return loads

    def cache_bytes(self, gpu_bytes: float) -> int:
        """Of every engine, on each of its GPUs. A plan that cannot fit is refused."""
        episode = self._config.agent.max_tokens * self._cache_bytes_per_token()
        rooms = []
        for loads in self.loads().values():
            spare = USABLE_SHARE * gpu_bytes - sum(load.resting for load in loads)
            for load in loads:
                is_engine = load.name.startswith("engine")
                rooms += [spare - load.working] * is_engine
                if (lack := load.working + episode * is_engine - spare) > 0:
                    raise InputError(
                        f"a GPU of {byte_size(gpu_bytes)} with {', '.join(x.name for x in loads)} "
                        f"lacks about {byte_size(lack)}; use more GPUs, learner.zero_stage=3, "
                        "learner.offload=true, learner.lora_rank=32 or retrieval.device=cpu"
                    )
        return int(min(rooms))

    def shard_bytes(self) -> float | None:
        """None while the size of the index is unknown."""
        config, retrieval = self._config, self._config.retrieval
        if config.searches_index and config.index and Path(config.index, MANIFEST).exists():
            index = Index(Path(config.index))
            if retrieval.is_exact or faiss_file(index, retrieval.shards - 1, retrieval).exists():
                return shard_bytes(index, retrieval)
        elif config.faiss_index == paper.VECTORS and retrieval.is_exact:
            return exact_shard_bytes(*paper.VECTORS_SHAPE, retrieval)
        return None

    def _value_bytes(self) -> int:
        cluster = self._config.cluster
        return {"bf16": 2, "fp32": 4, "auto": 2 if cluster.on_gpus else 4}[cluster.precision]

    def _cache_bytes_per_token(self) -> float:
        values = 2 * self.shape.layers * self.shape.key_heads * self.shape.head_size
        return values * self._value_bytes() / self._config.cluster.tensor_parallel

    def _engine_bytes(self) -> tuple[float, float]:
        cluster = self._config.cluster
        weights = self.shape.parameters * self._value_bytes() / cluster.tensor_parallel
        # Asleep, it keeps all but its weights and its cache.
        return CONTEXT_BYTES + ENGINE_WORK_BYTES, weights + TRANSFER_BYTES * self.trains

    def _trained_share(self) -> float:
        adapter = self.shape.adapter_parameters(self._config.learner.lora_rank)
        return (adapter or self.shape.parameters) / self._config.cluster.ranks

    def _learner_bytes(self) -> tuple[float, float]:
        """With every layer recomputed, which is the least that it can work in."""
        config, shape, value = self._config, self.shape, self._value_bytes()
        learner, ranks = config.learner, config.cluster.ranks
        weights = shape.parameters * value / (ranks if learner.zero_stage == 3 else 1)
        reference = shape.parameters * value * (config.grpo.kl_weight > 0 and not learner.lora_rank)
        share = self._trained_share() * (not learner.offload)
        tokens = max(learner.micro_batch_tokens, config.agent.max_tokens)
        activations = tokens * value * (shape.layers * shape.hidden + shape.layer_activations)
        logits = 12 * learner.output_chunk_tokens * shape.vocabulary
        # Each trained value has four fp32 copies: itself, its gradient and Adam's two moments.
        return CONTEXT_BYTES + weights + reference + 16 * share, activations + logits

    def describe(self) -> list[str]:
        config, cluster, retrieval = self._config, self._config.cluster, self._config.retrieval
        lines = [
            f"{config.model}: {self.shape.parameters / 1e9:.2f} billion parameters",
            f"Engines: {len(self.engines)}; learner ranks: {len(self.ranks)}; "
            f"weight transfer: {cluster.transfer}; largest staleness: {config.max_staleness}",
        ]
        if config.searches_index:
            size = byte_size(known) if (known := self.shard_bytes()) else "a size not yet known"
            count = retrieval.shards * retrieval.replicas
            lines.append(f"Shards on {retrieval.device}: {count}, each of {size}")
        if config.learner.offload:
            lines.append(f"In host memory: {byte_size(16 * self._trained_share())} for each rank")
        if not cluster.on_gpus:
            engine = self.shape.parameters * self._value_bytes() + cluster.cpu_cache_gib * 2**30
            rank = sum(self._learner_bytes())
            return [*lines, f"Each engine: {byte_size(engine)}; each rank: {byte_size(rank)}"]
        for number, loads in enumerate(self.loads().values()):
            parts = (f"{load.name} {byte_size(load.resting + load.working)}" for load in loads)
            lines.append(f"GPU {number}: {'; '.join(parts)}")
        return lines
