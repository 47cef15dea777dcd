# @package _global_
model: Qwen/Qwen2.5-3B-Instruct
