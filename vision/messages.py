"""The proto2 messages of Horizon's application output. `Meta` is the class of the outermost."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_PACKAGE = "amaranet"
_LABELS = {"!": _Field.LABEL_REQUIRED, "?": _Field.LABEL_OPTIONAL, "*": _Field.LABEL_REPEATED}

# Each field's number, name and type, which ends in a key of _LABELS. On the wire, an enum is an int32.
_MESSAGES = {
    "Meta": "1 version int32!, 2 frame_id int32!, 7 data Data?",
    "Data": "1 version int32!, 2 frame_id int32!, 3 image Image*, 4 data_descriptor DataDescriptor*, "
    "30 structure_perception StructurePerception?",
    "DataDescriptor": "1 type int32?",
    "Image": "1 width int32!, 2 height int32!, 3 channel int32!, 4 time_stamp int64?, 5 send_mode int32?, "
    "6 format int32?, 7 index int32?, 8 count int32?, 9 depth int32?, 10 align int32?",
    "StructurePerception": "1 obstacles_raws ObstacleRaws*",
    "ObstacleRaws": "1 obstacle ObstacleRaw*",
    "ObstacleRaw": "1 rect Rect!, 2 conf float!, 3 model int32!, 4 source int32?, 6 property int32*, "
    "7 property_name string*, 8 property_type int32*",
    "Rect": "1 left float!, 2 top float!, 3 right float!, 4 bottom float!",
}


def _meta_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="results.proto", package=_PACKAGE, syntax="proto2")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, name, kind in map(str.split, fields.split(",")):
            field = described.field.add(name=name, number=int(number), label=_LABELS[kind[-1]])
            if kind[:-1] in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{kind[:-1]}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind[:-1].upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.Meta"))


Meta = _meta_class()
