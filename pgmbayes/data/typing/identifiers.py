"""Columns that measure nothing: people's names and numbers, and dates written as digits."""

import math
import re
from collections.abc import Collection, Iterable
from itertools import islice
from statistics import fmean

import pandas as pd

from pgmbayes.data.schema import Array, Label

MOST_VALUES = 500
"""The number of a column's values that are read to see whether they name people."""

MANY = 10
"""A column with more different values than this is taken by its name alone."""

MOST_WAVES = 20
"""A panel seldom has this many rows for each person."""

_IDENTIFIERS = {"id", "uid", "idnum", "identifier", "seqn", "uuid", "guid"}
_POSTCODES = {"zip", "zipcode", "postcode"}
_NUMBERED = {"no", "nr", "num", "number", "key", "code", "ref"}
_IF_ALL_DIFFERENT = {*_NUMBERED, "serial", "phone", "account", "user", "case", "record", "customer"}
_SUBJECTS = {"patient", "subject", "respondent", "participant", "person"}
"""Words that name a row's person, and hardly ever a count or a measurement."""
_PEOPLE = {
    *_SUBJECTS,
    *("customer", "client", "user", "member", "employee", "emp", "staff", "worker", "student"),
    *("pupil", "teacher", "doctor", "physician", "surgeon", "nurse", "clinician", "therapist"),
    *("manager", "owner", "author", "applicant", "donor", "passenger", "guest", "resident"),
    *("interviewer", "contact", "spouse", "guardian", "player", "driver", "pt"),
}
_RECORDS = {
    *("record", "account", "case", "chart", "card", "policy", "insurance", "phone", "nhs"),
    *("customer", "client", "employee", "emp", "member", "student"),
}
_NAMES = {"name", "names", "nom", "nombre", "nome", "naam", "navn", "namn"}
_NAME_PARTS = {"first", "last", "full", "given", "family", "middle", "maiden", "display", "s", "of"}
_PERSONAL = {
    *("surname", "forename", "firstname", "lastname", "fullname", "fname", "lname", "username"),
    *("nickname", "initials", "vorname", "nachname", "prenom", "prénom", "apellido", "login"),
    *("email", "address", "phone", "telephone", "mobile", "passport", "iban", "who"),
}
_PERSONAL_NUMBERS = {"mrn", "ssn"}
_THINGS = {
    *("state", "country", "county", "city", "town", "region", "district", "province", "area"),
    *("site", "centre", "center", "school", "hospital", "clinic", "ward", "store", "branch"),
    *("company", "firm", "team", "club", "department", "dept", "species", "breed", "variety"),
    *("product", "item", "brand", "make", "model", "drug", "diagnosis", "icd", "gene", "title"),
    *("job", "occupation", "role", "group", "class", "category", "type", "station", "course"),
    *("university", "college", "neighborhood", "neighbourhood", "location", "place", "airport"),
}
"""Words which say that a column's values are places, kinds or institutions."""
_PLACES = ("sch", "hosp", "comm", "village", "cluster", "psu", "tract", "plot", "batch", "org")
"""The starts of further names of such groups, which are often shortened."""
_JOINED = re.compile(r"(p|hh|case|user|person|patient|subject|sample|record|customer|row)id")
_CONTACT = re.compile(
    r".*[^@\s]@[^@\s]+\.\w+.*"  # An e-mail address.
    r"|\d{3}-\d\d-\d{4}|(\+\d{1,3}[ .-]?)?\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|\+\d[\d ()-]{8,}"
)
_RECORD_NUMBER = re.compile(r"(?i)[a-z]{1,4}[-_ #]?\d{5,}[a-z]?|[\da-f]{8}(-?[\da-f]{4}){2,}")
_TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof"}
_TIMES = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}
_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}

_LISTED = """
aaron abdul abigail adam adrian ahmed aisha alan albert alex alexander alice alicia ali amanda
amelia amir amy ana andrea andrew angela anita ann anna anne anthony antonio arjun arthur barbara
ben benjamin beth betty bill bob brenda brian bruce cara carl carla carlos carmen carol caroline
catherine charles chen chloe chris christine christopher cindy claire clara cynthia dan dana daniel
dave david deborah denise dennis diana diane diego dmitri donald donna dora doris dorothy douglas ed
edward elena eli elizabeth ella ellen emily emma eric erik erin ethan eva eve fatima fay felix fiona
francesca frank fred gail gary george gina giovanni giulia greg gus hal hannah hans harry hassan
heather helen henry hiro hugo ian ibrahim ida igor ines ingrid irene isaac isabel ivan jack jacob
james jan jane janet jason javier jean jeffrey jennifer jeremy jessica jill jim joan joe john jon
jonathan jorge jose josé joseph joshua joyce juan judith judy julia julie justin karen karl kate
katherine kathleen keith kelly ken kenneth kevin kim kimberly kyle larry lars laura lauren lee lena
leo liam linda lisa liz louise luca lucas lucy luis luke margaret maria marie mario mark marta
martha martin mary matthew maya megan mei melissa mia michael michelle miguel mike mohamed mohammed
muhammad nadia nancy natalie nathan ned neil nicholas nick nicole nina noah nora olga oliver olivia
omar oscar owen pablo pam pamela pat patricia patrick paul paula pedro pete peter philip pierre
priya quinn rachel rahul raj ralph raymond rebecca richard rita robert roger ronald rosa roy ruth
ryan sally sam samantha samuel sandra sara sarah scott sean sharon shirley simon sofia sophia sophie
stephanie stephen steve steven sue susan sven ted teresa thomas tim timothy tina todd tom tony uma
ursula vera victor vincent walter wei wendy william xavier yara yuki yusuf yvonne zach zara zoe
"""

_GIVEN_NAMES = frozenset(_LISTED.split())
"""Common given names, by which a column of people is known whatever its heading."""


def words_of(name: Label) -> list[str]:
    """Return the words of a heading, in lower case."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W_]+", parted.casefold()) or [""]


def named_as_identifier(name: Label, all_different: bool) -> bool:
    """Return whether a column of whole numbers has a name such as ``id`` or ``PatientNo``."""
    words = words_of(name)
    if _is_identifier(words) or words[-1] in _POSTCODES | _PERSONAL_NUMBERS:
        return True
    return (
        words[-2:] in (["zip", "code"], ["postal", "code"])
        or (len(words) == 1 and words[0] in _SUBJECTS)
        or _numbers_people(words)
        or (all_different and words[-1] in _IF_ALL_DIFFERENT | _SUBJECTS)
    )


def names_people(name: Label, values: Collection[Label]) -> bool:
    """Return whether a column's different values are people's names, addresses or numbers.

    It does not matter how often each occurs. Places, kinds and institutions are not people, unless
    the values are plainly contact details.
    """
    texts = [str(value).strip() for value in islice(values, MOST_VALUES)]
    words, many = words_of(name), len(values) > MANY
    if len(texts) < 2:
        return False
    if _share(map(_CONTACT.fullmatch, texts)) >= 0.5:
        return True
    own = {word.removesuffix("name") for word in words if word not in _NAMES | _NAME_PARTS}
    is_name = any(word in _NAMES or word.endswith("name") for word in words)
    if is_name and own and own <= _PEOPLE:
        return True
    if _THINGS.intersection(words) and (words[-1] in _THINGS or _SUBJECTS.isdisjoint(words[-2:])):
        return False
    if is_name and not own and len(words) > 1:
        return True
    coded = (
        len(texts) > 2
        and _share(re.search(r"\d{3}|[^\W\d][-_ ]?\d", text) for text in texts) >= 0.8
    )
    numbered = _is_identifier(words) or _numbers_people(words) or words[-1] in _PERSONAL_NUMBERS
    if (numbered and (many or coded)) or (words[-1] in _SUBJECTS and coded):
        return True
    if all(isinstance(value, int | float) for value in values):
        return many and named_as_identifier(name, False) and words[-1] not in _POSTCODES
    named = words[-1] in _PERSONAL | _PEOPLE or (is_name and not own)
    in_full = _share(map(_looks_like_full_name, texts)) >= 0.8
    varied = in_full and len({words_of(text)[-1] for text in texts}) > len(texts) / 2
    # A subject is as often one that is taught.
    if named and (varied or (many and words[-1] != "subject")):
        return True
    given = _share(not (_GIVEN_NAMES | _TITLES).isdisjoint(words_of(text)[:3]) for text in texts)
    if given >= (0.3 if in_full else 0.6) and len(texts) > 2:
        return True
    are_records = _share(map(_RECORD_NUMBER.fullmatch, texts)) >= 0.8
    return many and (are_records or (varied and len(own) < 2))


def may_be_people(name: Label, values: Collection[Label], rows: float) -> bool:
    """Return whether groups of rows may each be one person, as in a panel.

    Small groups are taken to be, and so are patients and the like however many rows they have,
    unless the column is named for places or institutions.
    """
    text = "".join(words := words_of(name))
    known = _THINGS.intersection(words) or any(text.startswith(own) for own in _PLACES)
    likely = rows < MOST_WAVES * len(values) or _is_identifier(words) or words[-1] in _SUBJECTS
    return names_people(name, values) or (likely and not known)


def _is_identifier(words: list[str]) -> bool:
    return words[0] == "id" or words[-1] in _IDENTIFIERS or bool(_JOINED.fullmatch("".join(words)))


def _numbers_people(words: list[str]) -> bool:
    """Say whether a name is like ``patient_no`` or ``medical record number``."""
    return len(words) > 1 and words[-1] in _NUMBERED and words[-2] in _SUBJECTS | _RECORDS


def _looks_like_full_name(text: str) -> bool:
    """Say whether text is two to four words of letters, of which the outer two are capitalised."""
    parts = re.split(r"[\s,]+", text)
    lettered = all(re.fullmatch(r"[^\W\d_]+([-'’.][^\W\d_]*)*", part) for part in parts)
    return 2 <= len(parts) <= 4 and lettered and parts[0][0].isupper() and parts[-1][0].isupper()


def _share(found: Iterable[object]) -> float:
    return fmean(map(bool, found))


def spell_dates(values: Array) -> bool:
    """Return whether whole numbers all read as dates, as 20231201 and 202312011530 do."""
    texts = [f"{value:.0f}" for value in values]
    if not texts:
        return True
    form = _FORMATS.get(len(texts[0]))
    if form is None or any(len(t) != len(texts[0]) or t[:2] not in ("19", "20") for t in texts):
        return False
    return bool(pd.to_datetime(texts, format=form, errors="coerce").notna().all())


def count_time(name: Label, low: float, high: float) -> bool:
    """Return whether numbers are Unix times or a spreadsheet's days, by their range and name."""
    words = set(words_of(name))
    if "date" in words and low > 25_000 and high < 55_000:
        return True
    units = (1, 1e3, 1e6, 1e9)
    if words & _TIMES:
        return any(low > 3e8 * unit and high < 2.2e9 * unit for unit in units)
    return any(low > 1.2e9 * unit and high < 1.9e9 * unit for unit in units)


def evenly_spread(rows: float, low: float, high: float, mean: float, sd: float) -> bool:
    """Return whether many long numbers fill their range evenly, as random identifiers do."""
    if rows < 30 or low < 0 or high < 10_000:
        return False
    # Under a uniform distribution the mean is the middle, and the sd 0.289 of the range.
    width, error = high - low, 1 / math.sqrt(rows)
    central = abs(mean - (low + high) / 2) < 0.75 * error * width
    return central and max(0.275, 0.289 - 0.4 * error) < sd / width < 0.289 + 0.4 * error
