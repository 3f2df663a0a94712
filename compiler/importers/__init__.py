"""Model files of every format, read into ONNX."""
