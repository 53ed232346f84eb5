"""As much of Protobuf's encoding as a receipt needs. Fields that have their default are left out."""

from collections.abc import Iterable

MASK = (1 << 64) - 1

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2


def zigzag(number: int) -> int:
    """A signed number as an unsigned one. It wraps at 64 bits."""
    number &= MASK
    return (number << 1 ^ -(number >> 63)) & MASK


class Message(bytearray):
    def varint(self, number: int) -> None:
        number &= MASK
        while number > 0x7F:
            self.append(number & 0x7F | 0x80)
            number >>= 7
        self.append(number)

    def uint(self, field: int, number: int) -> None:
        if number:
            self.varint(field << 3 | _VARINT)
            self.varint(number)

    def optional_fixed64(self, field: int, number: int) -> None:
        self.varint(field << 3 | _FIXED64)
        self.extend((number & MASK).to_bytes(8, "little"))

    def fixed64(self, field: int, number: int) -> None:
        if number & MASK:
            self.optional_fixed64(field, number)

    def nested(self, field: int, body: bytes | bytearray) -> None:
        self.varint(field << 3 | _DELIMITED)
        self.varint(len(body))
        self.extend(body)

    def string(self, field: int, text: str) -> None:
        if text:
            self.nested(field, text.encode(errors="replace"))

    def packed(self, field: int, numbers: Iterable[int]) -> None:
        body = Message()
        for number in numbers:
            body.varint(number)
        self.nested(field, body)
