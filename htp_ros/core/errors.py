"""The exception for invalid user input."""


class InputError(ValueError):
    """An invalid file, option or array. The message is one line and names the cause."""
