"""Numbers as people write them: decimal commas, grouped digits and codes with leading zeros."""

import pyarrow as pa
import pyarrow.compute as pc

_GROUPING = {".": "[,' ’\u00a0\u202f]", ",": "[.' ’\u00a0\u202f]"}
_NUMBER = {
    mark: rf"^[-+−]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, group in _GROUPING.items()
}
_WITH_UNIT = r"^-?(\p{Sc} ?[\d.,]+|[\d.,]+ ?[\pL\p{Sc}%°][\pL/²³]{0,5})$"
# Past 15 digits a float would merge neighbouring codes.
_CODE = r"^(0\d+|\d{16,})$"


def is_number(texts: pa.Array, decimal: str) -> pa.Array:
    """Which texts are numbers under a decimal mark."""
    return pc.match_substring_regex(texts, _NUMBER[decimal])


def decimal_marks(texts: pa.Array) -> set[str]:
    """The decimal marks under which a column's distinct values make sense.

    Both for ``1.234`` or ``1,234``; none for words and for plain whole numbers.
    """
    texts = texts.drop_null()
    point, comma = is_number(texts, "."), is_number(texts, ",")
    numbers = pc.or_(point, comma)
    if 2 * numbers.true_count <= len(texts):
        return set()
    only = {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
    if any(only.values()):
        return {max(only, key=only.__getitem__)}
    return set(only) if punctuated(texts) else set()


def punctuated(texts: pa.Array) -> list[str]:
    """The first few numbers whose value depends on the decimal mark."""
    marked = texts.filter(pc.match_substring_regex(texts, r"^[-+−]?\d+[.,]\d{3}$"))
    return marked[:3].to_pylist()


def listed_codes(texts: pa.Array) -> list[str]:
    """Return the values with commas, if all of them could be lists of choices, as ``1,3`` is.

    The choices in a list differ. They either rise, or are all among those that come first.
    """
    texts = texts.drop_null()
    if not pc.match_substring(texts, ",").true_count:
        return []
    if pc.match_substring_regex(texts, r"^[1-9]\d?(, ?[1-9]\d?)*$").false_count:
        return []
    lists = {text: [int(code) for code in text.split(",")] for text in texts.to_pylist()}
    if any(len(set(codes)) < len(codes) for codes in lists.values()):
        return []
    rising = all(codes == sorted(codes) for codes in lists.values())
    firsts = {codes[0] for codes in lists.values()}
    if rising or all(len(codes) > 2 or firsts >= set(codes) for codes in lists.values()):
        return [text for text in lists if "," in text]
    return []


def with_units(texts: pa.Array) -> list[str]:
    """Some examples, if most of many distinct values are like ``39.1 mm``, ``12%`` or ``$5``."""
    found = texts.filter(pc.match_substring_regex(texts, _WITH_UNIT))
    return found[:3].to_pylist() if len(found) > max(10, 0.9 * len(texts)) else []


def respell(texts: pa.Array, decimal: str) -> pa.Array:
    """Write the numbers among some texts with a decimal point and no grouping."""
    if decimal == "." and _floats(texts) is not None:
        return texts
    plain = pc.replace_substring_regex(texts, _GROUPING[decimal], "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    return pc.if_else(is_number(texts, decimal), plain, texts)


def parse(texts: pa.Array) -> pa.Array | None:
    """Whole numbers or floats, or None if any text is something else."""
    if (numbers := _floats(texts)) is None:
        return None
    if not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "+-"))).as_py():
        return numbers
    if pc.match_substring_regex(texts, _CODE).true_count:
        return None
    return numbers.cast(pa.int64()) if pc.max(pc.abs(numbers)).as_py() < 2**53 else numbers


def _floats(texts: pa.Array) -> pa.Array | None:
    try:
        # A cast that fails is slow, so most columns of words are turned away by their start.
        texts[:20].cast(pa.float64())
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
