# @package _global_
# A model small enough to learn from your own questions on a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
agent:
  max_tokens: 1024
  turn_tokens: 64
  answer_tokens: 48
warm_start:
  questions: 64
  batch_size: 4
grpo:
  questions_per_step: 12
  group_size: 8
  learning_rate: 3.0e-5
  warmup_steps: 3
