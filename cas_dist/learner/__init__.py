"""GRPO and supervised training on DeepSpeed. Only `actor` needs Ray."""
