"""The sizes of a decoder like Llama or Qwen, from which memory is estimated."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelShape:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    tied: bool

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "ModelShape":
        """From a config.json. Sizes that another kind of model names otherwise count as 0."""
        names = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"
        vocabulary, hidden, intermediate, layers = (settings.get(name) or 0 for name in names)
        heads = settings.get("num_attention_heads") or 0
        key_heads = settings.get("num_key_value_heads") or heads
        head_size = settings.get("head_dim") or hidden // max(heads, 1)
        tied = bool(settings.get("tie_word_embeddings"))
        return cls(vocabulary, hidden, intermediate, layers, heads, key_heads, head_size, tied)

    @property
    def parameters(self) -> int:
        embeddings = self.vocabulary * self.hidden * (2 - self.tied)
        return embeddings + self.layers * self.hidden * sum(self._other_sides)

    @property
    def layer_activations(self) -> int:
        """The values that one layer keeps of one token for the backward pass."""
        return 18 * self.hidden + 4 * self.intermediate

    def adapter_parameters(self, rank: int) -> int:
        return self.layers * rank * sum(self.hidden + side for side in self._other_sides)

    @property
    def _other_sides(self) -> list[int]:
        """Each of a layer's seven matrices has the hidden size on one side."""
        attention = [self.heads * self.head_size, self.key_heads * self.head_size]
        return 2 * attention + 3 * [self.intermediate]
