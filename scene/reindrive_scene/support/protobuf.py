"""Protocol buffer classes from a table of the fields that we use, with no generated code."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message_classes(package: str, schema: Mapping[str, str]) -> dict[str, Any]:
    """Each message's fields are written "number name type", with * after the type for repeated, and commas between."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, filter(None, fields.split(","))):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in schema}
