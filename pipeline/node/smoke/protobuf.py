"""The little of the protobuf wire format that the CRI needs. The node has no library for it."""

from collections import defaultdict
from typing import Any


def field(number: int, *parts: int | str | bytes) -> bytes:
    """A number, or the text or the fields that make up a message."""
    if len(parts) == 1 and isinstance(parts[0], int):
        return _varint(number << 3) + _varint(parts[0])
    body = b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def parse(message: bytes) -> defaultdict[int, list[Any]]:
    """The values of each field number: numbers and bytes."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(message):
        key, position = _read_varint(message, position)
        value, position = _read_varint(message, position)
        if key & 7 == 2:
            fields[key >> 3].append(message[position : position + value])
            position += value
        else:
            fields[key >> 3].append(value)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        value, shift, position = value | (byte & 127) << shift, shift + 7, position + 1
        if byte < 128:
            return value, position
