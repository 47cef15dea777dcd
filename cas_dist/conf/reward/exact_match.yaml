# Exact match, with part of the reward for following the grammar.
name: exact_match
