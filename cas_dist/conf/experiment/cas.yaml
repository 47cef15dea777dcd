# @package _global_
# The CAS paper's model, encoder, data and batch sizes, which the other defaults already follow.
model: Qwen/Qwen2.5-3B-Instruct
encoder: intfloat/e5-base-v2
paper_data: true
