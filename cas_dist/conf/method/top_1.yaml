# @package _global_
# The same with one passage, which is nearest to what APS shows on an easy corpus.
defaults:
  - search_r1
  - _self_
retrieval:
  top_k: 1
