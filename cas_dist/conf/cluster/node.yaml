# @package _global_
# Every GPU samples, trains and holds a part of the index.
defaults:
  - gpu
  - _self_
cluster:
  gpus: 8
  layout: colocated
retrieval:
  device: cuda
  shards: 8
