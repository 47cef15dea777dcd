# @package _global_
# Half of the GPUs sample and hold the index, while the others train.
defaults:
  - node
  - _self_
cluster:
  gpus: 16
  layout: separate
