"""Sampling episodes. No other package imports vLLM."""
