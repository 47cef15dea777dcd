# @package _global_
# CAR alone: a stated confidence under MSCR, with a fixed three passages and no ACI.
defaults:
  - search_r1
  - _self_
  - override /reward: mscr
