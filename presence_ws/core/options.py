"""How a switch and a whole number are written: in a query, a setting or a store's URL."""

SWITCHES = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}


def whole_number(text: str, low: int, high: int) -> int | None:
    """None for all else. int() alone would take signs, underscores and other scripts' digits."""
    is_plain = len(text) <= 18 and text.isascii() and text.isdigit()
    return int(text) if is_plain and low <= int(text) <= high else None
