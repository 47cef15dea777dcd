# @package _global_
# Calibrated sets alone.
retrieval:
  rule: aps
aci:
  enabled: false
