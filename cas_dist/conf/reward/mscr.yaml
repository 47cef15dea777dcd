# @package _global_
# CAR's margin-separated calibration reward.
reward:
  name: mscr
protocol:
  confidence: true
