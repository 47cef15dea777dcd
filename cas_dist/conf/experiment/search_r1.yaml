# @package _global_
# The baseline: `cas` with neither of its two mechanisms.
defaults:
  - cas
  - /method/search_r1
