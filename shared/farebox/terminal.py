"""Text for a terminal."""


def visible(value: object) -> str:
    """With each control character spelled out, so that no stored or sent text can act as an escape or a new line."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
