# @package _global_
defaults:
  - qwen3-4b
  - _self_
model: Qwen/Qwen3-8B
protocol:
  thinking: false
learner:
  zero_stage: 3
