# @package _global_
# The small model on a generated world.
defaults:
  - small
  - _self_
demo_world: 300
steps: 12
grpo:
  questions_per_step: 8
  group_size: 6
splits:
  test: 100
  calibration: 80
