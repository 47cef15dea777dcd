"""Sampling episodes. `engine` is the only module that imports vLLM."""
