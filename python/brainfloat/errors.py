"""The exceptions that brainfloat raises."""

import re


class Error(RuntimeError):
    """Any failure. Its message is one line that names the cause."""

    code = ""
    """The kind of failure, such as `not-found`. It stays the same when messages are reworded."""


class ArgumentError(Error, ValueError):
    """An argument or an option is wrong."""


class NotFoundError(Error, LookupError):
    """A file, a folder or a model does not exist, or may not be read."""


class BadIndexError(Error, IndexError):
    """An index was out of range. A device notices this when the result is read."""


class RangeError(Error, OverflowError):
    """A value left the range of the type that it is stored in."""


class OutOfMemoryError(Error):
    """The device has too little memory. It can still be used."""


class DeviceLostError(Error):
    """The device is gone, and every later call on it fails too."""


CLASSES: dict[str, type[Error]] = {
    "argument": ArgumentError,
    "axis": ArgumentError,
    "context": ArgumentError,
    "dtype": ArgumentError,
    "shape": ArgumentError,
    "not-found": NotFoundError,
    "index": BadIndexError,
    "overflow": RangeError,
    "out-of-memory": OutOfMemoryError,
    "device-lost": DeviceLostError,
}


def make(code: str, message: str) -> Error:
    """The exception for one of the core's errors, which spell options as JavaScript does."""
    if code == "argument":
        message = re.sub(r"`[a-z]+(?:[A-Z][a-z]*)+`", lambda name: _snake_case(name[0]), message)
    error = CLASSES.get(code, Error)(message)
    error.code = code
    return error


def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
