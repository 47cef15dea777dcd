# One machine, no GPU.
device: cpu
