# @package _global_
# `tir` with the small model, on generated arithmetic.
defaults:
  - small
  - tir
  - _self_
questions: null
demo_world: 1000
steps: 15
warm_start:
  questions: 32
  batch_size: 2
grpo:
  questions_per_step: 8
  confidence_spread_steps: 15
evaluation:
  temperatures: [0, 1]
splits:
  test: 150
  calibration: 100
