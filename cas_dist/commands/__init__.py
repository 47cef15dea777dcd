"""One module for each command of `cas`, with a `run(overrides)`. Each checks before it imports."""
