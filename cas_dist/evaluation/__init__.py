"""Figures that describe episodes, and comparisons between two sets of them."""
