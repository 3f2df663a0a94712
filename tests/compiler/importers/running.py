"""Runs an imported model on ONNX Runtime, as written."""

import onnx
import onnxruntime


def run_onnx(model, *inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)})
