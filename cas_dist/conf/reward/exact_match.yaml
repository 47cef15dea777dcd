# Exact match, with part of the reward for following the grammar.
format_weight: 0.2
