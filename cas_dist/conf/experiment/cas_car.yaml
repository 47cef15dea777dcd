# @package _global_
# Both papers: calibrated retrieval and ACI, with a stated confidence under MSCR.
defaults:
  - cas
  - _self_
  - override /reward: mscr
