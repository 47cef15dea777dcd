# @package _global_
# ACI alone.
defaults:
  - search_r1
  - _self_
aci:
  enabled: true
