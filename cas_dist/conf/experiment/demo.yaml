# @package _global_
# The small model on a generated world.
defaults:
  - small
  - _self_
demo_world: 300
steps: 10
grpo:
  questions_per_step: 8
  group_size: 6
  learning_rate: 5.0e-5
evaluation:
  temperatures: [0, 1]
splits:
  test: 100
  calibration: 80
