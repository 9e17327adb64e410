"""Makes PyTorch appear to have one CUDA device, whose tensors really are on the CPU."""
