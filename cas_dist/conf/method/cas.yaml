# @package _global_
# Both.
retrieval:
  rule: aps
aci:
  enabled: true
