# @package _global_
model: Qwen/Qwen2.5-7B-Instruct
learner:
  zero_stage: 3
