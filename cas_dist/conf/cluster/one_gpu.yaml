# @package _global_
# The engine and the learner take turns, and the optimiser and the index stay in host memory.
defaults:
  - gpu
  - _self_
cluster:
  gpus: 1
  layout: colocated
learner:
  offload: true
