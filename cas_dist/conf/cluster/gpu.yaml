# @package _global_
# One GPU for each rollout worker and each learner rank.
cluster:
  device: cuda
learner:
  micro_batch_tokens: 8192
