# @package _global_
# CAR's baseline: a confidence is stated, and only the answer is scored.
reward:
  name: accuracy
protocol:
  confidence: true
