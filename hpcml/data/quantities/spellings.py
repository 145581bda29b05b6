"""Reading the text of a unit, by the grammar of UDUNITS and the habits of archives.

Where the two disagree, the archives count: UDUNITS takes `degrees C` for an angle times a charge, `mm/3hr` for a
length times a time, `mb` for an area and `ms-1` for a frequency.
"""

import functools
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

_SCALES = {"c": "degC", "k": "K", "f": "degF", "r": "degR"}
_SCALE_WORDS = "celsius|celcius|centigrade|kelvins?|fahrenheit|rankine"
_TIMES = r"(?:s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])"
_PREFIXES = {"": "", "hecto": "h", "kilo": "k", "milli": "m", "centi": "c"}
# By their spelling in lower case. Any other name is left to pint.
_NAMES = {
    **{
        spelling: symbol + base
        for base, words in {"m": ("meter", "metre"), "Pa": ("pascal",), "g": ("gram",)}.items()
        for prefix, symbol in _PREFIXES.items()
        for word in words
        for spelling in (prefix + word, f"{prefix}{word}s")
    },
    **{name.lower(): name for name in ("m", "mm", "cm", "km", "kg", "s", "K", "Pa", "hPa", "kPa", "W", "J")},
    **dict.fromkeys(("mb", "mbar", "mbars", "millibar", "millibars"), "hPa"),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("d", "day", "days"), "day"),
    **dict.fromkeys(("in", "inch", "inches"), "inch"),
    **dict.fromkeys(("l", "liter", "liters", "litre", "litres"), "l"),
    **dict.fromkeys(("kt", "kts", "kn", "knot", "knots", "knot_international", "international_knot"), "knot"),
    **dict.fromkeys(("mmhg", "mm_hg", "millimeter_hg", "millimeters_hg"), "mmHg"),
    **dict.fromkeys(("inhg", "in_hg", "inch_hg", "inches_hg"), "inHg"),
    **{"gpm": "m", "gpdm": "dam", "gpdam": "dam", "mins": "min", "nmile": "nautical_mile", "arc_degree": "degree"},
}
_NUMBERS = {
    **dict.fromkeys(("%", "percent", "percentage", "pct"), 0.01),
    **dict.fromkeys(("fraction", "dimensionless", "unitless", "proportion"), 1.0),
    **{"okta": 0.125, "oktas": 0.125, "ppm": 1e-6, "ppmv": 1e-6, "ppb": 1e-9, "ppbv": 1e-9},
}
_REWRITES = [
    (r"^\[(.*)\]$", r"\1"),
    (r"[{}]", ""),
    (r"(?i)^(\(?0 ?(-|to|\.\.) ?1\)?|-)$", "1"),
    (r"(?i)[ _]+(of[ _])?((liquid[ _])?water([ _]equivalent)?|h2o|w\.?e\.?)(?![a-z])", ""),
    (r"(?i)^geopotential[ _]", ""),
    (r"(?i)^tenths?( of)?( an?)? ", "0.1 "),
    (r"(?i)^hundredths?( of)?( an?)? ", "0.01 "),
    (r"(?i)[ _]per[ _]", "/"),
    (r"(?i)\b(?:square|sq\.?)[ _]([a-z]+)", r"\1^2"),
    (r"(?i)\b(kph|kmh|kmph)$", "km/h"),
    (r"\*\*", "^"),
    (r"\^\(([-+]?\d+)\)", r"^\1"),
    (r"\b(kg|W|J|N)(m|kg)(?=\^?-\d)|\b(m|Pa|K|mm)(s|h|hr|d|day)(?=\^?-\d)", r"\1\3 \2\4"),
    (r"(?i)/ ?m\^?2 ?s$", "/m2/s"),
    (rf"(?i)(/ ?| )(\d+(?:\.\d+)?)[ -]?({_TIMES})", r"\1(\2 \3)"),
]
_TEMPERATURE = re.compile(
    rf"(?<![a-z])(?:(?:deg(?:ree|r[eé])?s?\.?|grad(?:os?|i|en|er)?|°)[ _-]*(?:of )?({_SCALE_WORDS}|[ckfr])"
    rf"|({_SCALE_WORDS})(?:[ _]degrees?)?)"
    r"(?![a-z])|(?<![a-z_])o?([cf])(?![a-z_])",
    re.IGNORECASE,
)
_TOKEN = re.compile(
    r"\s*(?:(?P<operator>[/*·(]|[.-](?=[^\W\d]))|(?:(?P<close>\))|(?P<name>%|°|[^\W\d]+)"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))(?:(?:\s*\^\s*)?(?P<power>[-+]?\d+))?)"
)
_SUPERSCRIPTS = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]+")
_TYPESET = str.maketrans({"\u00ba": "°", "\u02da": "°", "\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u22c5": "*"})


class Unit(NamedTuple):
    """A value `v` stands for `scale * v + origin` of the product of `powers`."""

    scale: float
    powers: tuple[tuple[str, int], ...]
    origin: float = 0.0


@functools.cache
def parse(text: str) -> Unit | None:
    """None where the text is empty, breaks the grammar or could mean two things."""
    text, shifted, origin = _plain(text).partition("@")
    try:
        tokens = _tokens(text.strip())
        scale, powers = _product(tokens)
        shift = scale * float(origin) if shifted else 0.0
    except (ValueError, ArithmeticError):
        return None
    used = tuple((name, power) for name, power in powers.items() if power)
    return Unit(scale, used, shift) if scale and not tokens else None


def _plain(text: str) -> str:
    text = _SUPERSCRIPTS.sub(r"^\g<0>", text.translate(_TYPESET))
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_TYPESET).split())
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return _TEMPERATURE.sub(lambda found: _SCALES[found[found.lastindex or 0][0].lower()], text)


def _tokens(text: str) -> list[re.Match[str]]:
    """Split a unit into tokens, in reverse order so that they can be popped."""
    found = list(_TOKEN.finditer(text))
    if "".join(token[0] for token in found) != text:
        raise ValueError(text)
    return found[::-1]


def _product(tokens: list[re.Match[str]]) -> tuple[float, Counter[str]]:
    """Multiply out the tokens up to a closing bracket or the end, and return the scale and the powers."""
    scale, powers, sign, lacks_factor = 1.0, Counter[str](), 1, True
    while tokens and not tokens[-1]["close"]:
        token = tokens.pop()
        if token["operator"] not in (None, "("):
            sign, lacks_factor = -1 if token["operator"] == "/" else 1, True
            continue
        if token["operator"]:
            factor, inner = _product(tokens)
            if not tokens:
                raise ValueError("a bracket stays open")
            token = tokens.pop()
        else:
            factor, inner = _factor(token)
        power = sign * int(token["power"] or 1)
        if token["number"] and powers and factor**power > 1:
            raise ValueError("archives write 'degC*10' for tenths, which UDUNITS takes for tens")
        scale *= factor**power
        powers.update({name: power * count for name, count in inner.items()})
        sign, lacks_factor = 1, False
    if lacks_factor:
        raise ValueError("a factor is missing")
    return scale, powers


def _factor(token: re.Match[str]) -> tuple[float, Counter[str]]:
    if token["number"]:
        return float(token["number"]), Counter()
    name, lower = token["name"], token["name"].lower()
    if lower in _NUMBERS:
        return _NUMBERS[lower], Counter()
    is_symbol = name in ("Mm", "kN")  # which differ from mm and kn only in their case
    is_word = len(name) > 4 and name[1:] in (name[1:].lower(), name[1:].upper())
    return 1.0, Counter([name if is_symbol else _NAMES.get(lower, lower if is_word else name)])
