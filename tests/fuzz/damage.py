"""The ways in which a sound file is damaged."""

import re

_LONG_RUN = 30_000  # enough for a quadratic step to pass the cap
_PIECES = (b"", b"\0", b"\xff" * 8, b"9" * 30, b"\r", b"\n", b'"', b",", b" ", b"\\", b"[", b"{", b"<a>", b"-", b"\xfe")
_WORD = re.compile(rb'"[^"\n]*"|\[[^\[\]]*\]|\{[^{}]*\}|[-\w.]+')
_NUMBERS = ("0", "-1", "0.5", "1e-320", "1e39", "1e308", "1e999", "NaN", "4294967296", "9" * 19, "9" * 400, "9" * 5000)
_OTHERS = ("", "null", "true", '""', "[]", "{}", "[[]]", "[null]", '{"a": 1}', '"\\ud800"', '"\\u0000"', "\u00b2", "..")
_VALUES = [
    *(form.format(number).encode() for number in _NUMBERS for form in ("{}", '"{}"')),
    *map(str.encode, _OTHERS),
    *(b"[" * levels + b"]" * levels for levels in (90, 400, 970, 5000)),
]


def _place(data, chance):
    """Chooses a place that is not deep in padding, which is most of an ArrayRecord file."""
    places = (chance.randrange(len(data) + 1) for _ in range(500))
    return next((place for place in places if any(data[max(0, place - 16) : place + 16])), 0)


def mutate(data, chance):
    """Most changes of bytes break a text's syntax, so half of the cases swap whole values, and get further."""
    change = chance.choice([_change_bytes, _change_value])
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        change(data, chance)
    return bytes(data[: chance.randrange(len(data) + 1)] if chance.random() < 0.05 else data)


def _change_bytes(data, chance):
    start = _place(data, chance)
    copied = data[chance.randrange(len(data) + 1) :][: chance.randint(1, 8)]
    piece = chance.choice([chance.choice(_PIECES), chance.randbytes(1), copied])
    if chance.random() < 0.02:
        piece *= _LONG_RUN
    data[start : start + chance.choice([0, 1, len(piece)])] = piece


def _change_value(data, chance):
    start = _place(data, chance)
    if b"\0" in data:  # a binary file's offsets must stay as they are
        data[start : start + 1] = bytes([chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])])
    elif found := _WORD.search(bytes(data), start):
        other = _WORD.search(bytes(data), chance.randrange(len(data)))
        data[found.start() : found.end()] = other[0] if other and chance.random() < 0.3 else chance.choice(_VALUES)
