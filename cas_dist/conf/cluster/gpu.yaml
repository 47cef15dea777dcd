# @package _global_
# One GPU for each rollout worker and each learner rank.
cluster:
  device: cuda
  episodes_per_engine: 1024
learner:
  micro_batch_tokens: 8192
