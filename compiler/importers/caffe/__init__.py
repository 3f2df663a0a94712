"""Caffe models as ONNX."""
