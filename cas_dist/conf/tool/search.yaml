# Search over the local index.
name: search
