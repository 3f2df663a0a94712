"""Quantised ONNX to accelerator and host segments."""
