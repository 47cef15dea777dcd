# @package _global_
# The smallest run that passes through every stage.
defaults:
  - small
  - _self_
demo_world: 20
steps: 2
agent:
  max_turns: 3
  turn_tokens: 40
retrieval:
  alpha: 0.2
warm_start:
  questions: 20
  batch_size: 2
  learning_rate: 4.0e-4
grpo:
  questions_per_step: 2
  group_size: 4
splits:
  test: 8
  calibration: 10
