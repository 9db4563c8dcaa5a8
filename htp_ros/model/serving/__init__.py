"""Running a trained network with ONNX Runtime, CUDA graphs or eager torch.

Only device.py, torch_runner.py and cuda_graphs.py import torch, and they are imported on demand.
"""
