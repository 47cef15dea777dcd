# Search over the local index.
timeout_s: 120.0
