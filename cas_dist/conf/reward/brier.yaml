# @package _global_
# Accuracy, less the squared error of the stated confidence.
reward:
  name: brier
protocol:
  confidence: true
