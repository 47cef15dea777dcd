# `defaults` is registered from the dataclasses in cas_dist/config/schema.py.
defaults:
  - defaults
  - _self_
  - reward: null
  - tool: null
  - cluster: null
  - experiment: null
  - method: null
  - policy: null
