"""Small random models and a tokenizer, made without a download."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from cas_dist.config import ProtocolConfig
from cas_dist.data.world import generate_world
from cas_dist.protocol import TagProtocol

CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 768


def tiny_tokenizer():
    """Byte-level BPE with tokens such as `>.` and `>"`, which straddle the edge of a tag."""
    passages, questions = generate_world(20)
    texts = [passage.text for passage in passages] + [each.question for each in questions]
    prompt = TagProtocol(ProtocolConfig()).messages(questions[0])[0]["content"]
    texts += [prompt, '<answer>"x"</answer>.', "I should search. I found it. Doc 1(Title:"] * 20
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=640,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=CHAT_TEMPLATE,
    )
    tokenizer.add_tokens(["<tool_call>"])  # added but not special, as in Qwen
    return tokenizer


def save_model(folder, tokenizer, kind="qwen2", tied=True, seed=0, spread=0.1):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=2048,
        tie_word_embeddings=tied,
        initializer_range=spread,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    # Stored in bf16, so that fp32 and bf16 runs start from the very same weights.
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16()
    # Defaults that a sampler must ignore.
    model.generation_config.update(do_sample=True, top_p=0.5, top_k=5, repetition_penalty=1.5)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_encoder(folder, tokenizer, seed=0):
    """Mean-pooled random embeddings: texts that share tokens come out alike."""
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.BertModel(config)
    model.embeddings.position_embeddings.weight.data.zero_()
    model.save_pretrained(folder)
    plain = copy.deepcopy(tokenizer)
    plain.chat_template = None  # or sentence-transformers would apply it
    plain.save_pretrained(folder)
    return str(folder)
