# @package _global_
model: Qwen/Qwen3-4B-Instruct-2507
protocol:
  # <think> is a control token of Qwen3, which its chat template writes and removes.
  tags: [reasoning, search, information, answer]
