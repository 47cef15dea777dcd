# @package _global_
# CAR with the Python tool. The style and the matching stay under `tool=none`.
defaults:
  - _self_
  - override /reward: mscr
  - override /tool: python
questions: hf://datasets/openai/gsm8k/main/train-00000-of-00001.parquet
protocol:
  style: boxed
reward:
  matching: math
aci:
  enabled: false
