# @package _global_
# A fixed three passages, and no ACI.
retrieval:
  rule: top_k
  top_k: 3
aci:
  enabled: false
