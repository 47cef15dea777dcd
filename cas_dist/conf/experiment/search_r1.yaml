# @package _global_
# The baseline: `cas` with neither of its two mechanisms.
defaults:
  - cas
  - _self_
retrieval:
  rule: top_k
  top_k: 3
aci:
  enabled: false
