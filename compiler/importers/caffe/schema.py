"""The parts of Caffe's two protobuf formats that inference needs, as descriptors made at import.

A field is `name:type`, with `*` after the type if it repeats, `=default`, and `@number`. Numbers matter only in the
binary caffemodel. A type is a scalar, another message, or an enumeration written `A|B`, whose first is the default.
"""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_OLD_LAYER_TYPES = (
    "NONE|ABSVAL|ACCURACY|ARGMAX|BNLL|CONCAT|CONTRASTIVE_LOSS|CONVOLUTION|DATA|DECONVOLUTION|DROPOUT|DUMMY_DATA|ELTWISE|"
    "EUCLIDEAN_LOSS|EXP|FLATTEN|HDF5_DATA|HDF5_OUTPUT|HINGE_LOSS|IM2COL|IMAGE_DATA|INFOGAIN_LOSS|INNER_PRODUCT|LRN|"
    "MEMORY_DATA|MULTINOMIAL_LOGISTIC_LOSS|MVN|POOLING|POWER|RELU|SIGMOID|SIGMOID_CROSS_ENTROPY_LOSS|SILENCE|SLICE|"
    "SOFTMAX|SOFTMAX_LOSS|SPLIT|TANH|THRESHOLD|WINDOW_DATA"
)
_SIDES = "pad_h:uint32 pad_w:uint32 kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32"
_PARAMETERS = {
    "batch_norm_param": "eps:float=1e-5 use_global_stats:bool=true",
    "bias_param": "axis:int32=1 num_axes:int32=1",
    "clip_param": "min:float max:float",
    "concat_param": "axis:int32=1 concat_dim:uint32",
    "convolution_param": "num_output:uint32 bias_term:bool=true pad:uint32* kernel_size:uint32* stride:uint32* "
    f"dilation:uint32* group:uint32=1 axis:int32=1 {_SIDES}",
    "crop_param": "axis:int32=2 offset:uint32*",
    "dropout_param": "dropout_ratio:float=0.5 scale_train:bool=true",
    "eltwise_param": "operation:SUM|PROD|MAX coeff:float*",
    "elu_param": "alpha:float=1",
    "exp_param": "base:float=-1 scale:float=1 shift:float",
    "flatten_param": "axis:int32=1 end_axis:int32=-1",
    "inner_product_param": "num_output:uint32 bias_term:bool=true axis:int32=1 transpose:bool",
    "input_param": "shape:Shape*",
    "log_param": "base:float=-1 scale:float=1 shift:float",
    "lrn_param": "local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 "
    "norm_region:ACROSS_CHANNELS|WITHIN_CHANNEL",
    "norm_param": "across_spatial:bool=true channel_shared:bool=true eps:float=1e-10",
    "permute_param": "order:uint32*",
    "pooling_param": "pool:MAX|AVE|STOCHASTIC pad:uint32 kernel_size:uint32 stride:uint32=1 global_pooling:bool "
    f"round_mode:CEIL|FLOOR ceil_mode:bool=true {_SIDES}",
    "power_param": "power:float=1 scale:float=1 shift:float",
    "prelu_param": "channel_shared:bool",
    "python_param": "module:string layer:string param_str:string share_in_parallel:bool",
    "relu_param": "negative_slope:float",
    "reshape_param": "shape:Shape axis:int32 num_axes:int32=-1",
    "roi_pooling_param": "pooled_h:uint32 pooled_w:uint32 spatial_scale:float=1",
    "scale_param": "axis:int32=1 num_axes:int32=1 bias_term:bool",
    "shuffle_channel_param": "group:uint32=1",
    "slice_param": "axis:int32=1 slice_dim:uint32 slice_point:uint32*",
    "softmax_param": "axis:int32=1",
    "swish_param": "beta:float=1",
    "tile_param": "axis:int32=1 tiles:uint32",
    "upsample_param": "scale:float=2",
}
_LAYER = "name:string bottom:string* top:string* include:Rule* exclude:Rule* " + " ".join(
    f"{name}:{name}" for name in _PARAMETERS
)
_PROTOTXT = {
    "Net": "name:string input:string* input_shape:Shape* input_dim:int64* layer:Layer* layers:OldLayer*",
    "Layer": f"type:string {_LAYER}",
    "OldLayer": f"type:{_OLD_LAYER_TYPES} {_LAYER}",
    "Rule": "phase:TEST|TRAIN min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Shape": "dim:int64*",
    **_PARAMETERS,
}
# A packed list of floats is a string of bytes on the wire, and NumPy takes that without a loop.
_CAFFEMODEL = {
    "Net": "layer:Layer*@100 layers:OldLayer*@2",
    "Layer": "name:bytes@1 blobs:Blob*@7",
    "OldLayer": "name:bytes@4 blobs:Blob*@6",
    "Blob": "num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:bytes*@5 shape:Shape@7 "
    "double_data:bytes*@8",
    "Shape": "dim:int64*@1",
}

_FIELD = re.compile(r"(\w+):([\w|]+)(\*)?(?:=([^@ ]+))?(?:@(\d+))?")


def _net_class(messages: Mapping[str, str]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for position, (name, kind, repeats, default, number) in enumerate(_FIELD.findall(fields), start=1):
            field = message.field.add(name=name, number=int(number or position))
            field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            if default:
                field.default_value = default
            if kind in messages:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
            elif "|" in kind:
                enumeration = message.enum_type.add(name=f"{name}_values")
                for value, value_name in enumerate(kind.split("|")):
                    enumeration.value.add(name=value_name, number=value)
                field.type, field.type_name = field.TYPE_ENUM, f".caffe.{message_name}.{enumeration.name}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.Net"))


Prototxt = _net_class(_PROTOTXT)
Caffemodel = _net_class(_CAFFEMODEL)


def word(message: Any, field: str) -> str:
    """A string's value, or an enumeration's name."""
    enumeration, value = message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field)
    return str(enumeration.values_by_number[value].name if enumeration else value)
