# @package _global_
# CAS as its released code runs it, with our additions off. docs/method.md lists what still differs.
defaults:
  - cas
  - _self_
protocol:
  result_as_turn: true
retrieval:
  rule: aps_inclusive
  alpha: 0.1
  pool_size: 5
  min_passages: 2
  calibration_questions: 150
  track: false
  refit: false
aci:
  gamma: 0.005
  smoothing: 0.05
  clip: 0.01
grpo:
  max_staleness: 0
  tied_keep_rate: 1.0
  recompute_logprobs: true
