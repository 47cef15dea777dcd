# @package _global_
# Both, with a stated confidence under MSCR.
defaults:
  - cas
  - _self_
  - override /reward: mscr
