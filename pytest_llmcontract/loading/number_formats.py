"""Shows a spreadsheet's number, date or time as its number format does (ECMA-376, part 1, 18.8.31).

Signs and names are the English ones, since the file does not say which locale it was seen in.
"""

import calendar
import datetime
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal

Moment = datetime.date | datetime.time | datetime.timedelta

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|AM/PM|A/P|E[-+]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[\d.]+)\]")
_TESTS: dict[str, Callable[[Decimal, Decimal], bool]] = {"<=": operator.le, ">=": operator.ge, "<>": operator.ne}
_TESTS |= {"<": operator.lt, ">": operator.gt, "=": operator.eq}
_DIGITS = ("0", "#", "?")
_ENGLISH = re.compile(r"\[\$[^-]*-(?:[0-9a-f]*09|en-.*)\]", re.IGNORECASE)


class Unsupported(ValueError):
    """A number format that is not rendered here."""


def general(number: float) -> str:
    # A spreadsheet shows 15 digits. The rest is the noise of binary fractions.
    return format(number, ".15g")


def show_number(number: float, layout: str) -> str:
    value = Decimal(general(number))
    tokens, signed = _section(value, layout)
    size = abs(value).scaleb(2 * tokens.count("%"))
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if any(token.upper() in ("E+", "E-") for token in tokens) or (places and "/" in tokens and "?" in tokens):
        raise Unsupported
    if places:
        size = _fill_digits(tokens, places, size)
    plain = format(size, "f")
    text = "".join(plain if token.lower() in ("general", "@") else _literal(token) for token in tokens).strip()
    return "-" * (signed and value < 0 and size != 0) + text


def _section(value: Decimal, layout: str) -> tuple[list[str], bool]:
    """The tokens of the part that applies, and whether it leaves the minus sign to us."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(layout):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        for section, test in zip(sections, conditions, strict=True):
            if test is None or _TESTS[test[1]](value, Decimal(test[2])):
                return section, True
        raise Unsupported
    index = 1 if value < 0 else 2 if value == 0 else 0
    if index >= len(sections) or "@" in sections[index]:
        index = 0
    return sections[index], index == 0


def _fill_digits(tokens: list[str], places: list[int], size: Decimal) -> Decimal:
    """Writes the digits over their placeholders in `tokens`, and returns the rounded size."""
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole, fraction = [at for at in places if at < point], [at for at in places if at > point]
    grouped = False
    for at in (at for at, token in enumerate(tokens) if token == "," and at > places[0]):
        if whole and at < whole[-1]:
            grouped = True
        else:
            size = size.scaleb(-3)
        tokens[at] = '""'
    size = size.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP)
    before, _, after = format(size, "f").partition(".")
    before, after = before.lstrip("0"), after.rstrip("0")
    for index, at in enumerate(fraction):
        tokens[at] = after[index : index + 1] or "0" * (tokens[at] == "0")
    digits = list(before.zfill(sum(tokens[at] == "0" for at in whole)))
    if grouped:
        digits = [digit + "," * (left > 0 and left % 3 == 0) for left, digit in enumerate(reversed(digits))][::-1]
    for at in reversed(whole[1:]):
        tokens[at] = digits.pop() if digits else ""
    first = whole[0] if whole else point
    tokens[first] = "".join(digits) + ("" if whole else ".")
    return size


def _literal(token: str) -> str:
    if token.startswith("["):
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": ""}.get(token[:1], token)


def show_moment(moment: Moment, layout: str) -> str:
    tokens = _section(Decimal(1), layout)[0]
    if isinstance(moment, datetime.timedelta):
        seconds, day = round(moment.total_seconds()), None
    else:
        clock = [getattr(moment, unit, 0) for unit in ("hour", "minute", "second", "microsecond")]
        seconds = round(clock[0] * 3600 + clock[1] * 60 + clock[2] + clock[3] / 1e6)
        day = moment if isinstance(moment, datetime.date) else None
    codes = [token.lower() for token in tokens]
    foreign = any(code.startswith("[$") and not _ENGLISH.fullmatch(code) for code in codes)
    if seconds < 0 or "0" in codes or (foreign and any(re.fullmatch("m{3,}|d{3,}", code) for code in codes)):
        raise Unsupported
    hour = seconds // 3600 % 24
    twelve = "am/pm" in codes or "a/p" in codes
    numbers = {"h": (hour % 12 or 12) if twelve else hour, "s": seconds % 60, "m": seconds // 60 % 60}
    elapsed = {"h": seconds // 3600, "m": seconds // 60, "s": seconds}
    units = {at: found[1] for at, code in enumerate(codes) if (found := re.fullmatch(r"\[?([ymdhs])\1*\]?", code))}
    order = ["", *units.values(), ""]
    shown = list(map(_literal, tokens))
    for index, (at, unit) in enumerate(units.items()):
        width = len(codes[at].strip("[]"))
        is_minutes = unit == "m" and width < 3 and (order[index] == "h" or order[index + 2] == "s")
        if codes[at].startswith("["):
            shown[at] = f"{elapsed[unit]:0{width}}"
        elif unit in "hs" or is_minutes:
            shown[at] = f"{numbers[unit]:0{min(width, 2)}}"
        else:
            shown[at] = _calendar_part(day, unit, width)
    for at, code in enumerate(codes):
        if code in ("am/pm", "a/p"):
            shown[at] = tokens[at].split("/")[hour >= 12]
    return "".join(shown).strip()


def _calendar_part(day: datetime.date | None, unit: str, width: int) -> str:
    if day is None:
        raise Unsupported
    if unit == "y":
        return f"{day.year:04}"[-2 if width < 3 else 0 :]
    if width < 3:
        return f"{day.month if unit == 'm' else day.day:0{width}}"
    name = calendar.month_name[day.month] if unit == "m" else calendar.day_name[day.weekday()]
    return name[:3] if width == 3 else name[0] if (unit, width) == ("m", 5) else name
