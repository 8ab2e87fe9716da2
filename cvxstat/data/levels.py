"""The levels of a factor, and the text that is more likely a mistake than a set of levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Indices, Mask

# Above this share of its rows or of its distinct values, text holds numbers or dates with a few stray cells.
NEARLY_ALL = 0.8
LARGEST_LABEL = 2**53  # floats hold every whole number up to this
FEWEST_MEASUREMENTS = 3  # two values give the same fit as levels and as numbers

_NUMBER = re.compile(r"\(?[-+−]?[$€£¥]? ?[-+−]?[.,]?\d(?:[\d.,'’ ]*)(?:e[-+]?\d+)? ?[%$€£¥]?\)?")
_WITH_UNIT = re.compile(_NUMBER.pattern + r" ?(?P<unit>°?[^\W\d]{1,8}[23]?(?:/[^\W\d]{1,4}[23]?)?)\.?")
# Stops that belong to no number, and what joins two words.
_PUNCTUATION = re.compile(r"""[.,;:](?!\d)|(?<=[^\W\d])[-_](?=[^\W\d])""")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}|\d{{1,2}}[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
    r"(?:[t ]\d{1,2}:\d\d.*)?"
)
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")
_DATE_KINDS = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


def factorize(column: pd.Series) -> tuple[Indices, pd.Index]:
    """The code of each row, or -1 where it is missing, and the levels that occur: in declared order, or else sorted."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = pd.factorize(column, sort=True)
        return codes, pd.Index(levels)
    codes = column.cat.codes.to_numpy(np.intp)
    levels = column.cat.categories
    occurs = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
    if occurs.all():
        return codes, levels
    return np.append(np.cumsum(occurs) - 1, -1)[codes], levels[occurs]


def codes_among(column: pd.Series, levels: pd.Index) -> Indices:
    """The position of each row's value among known levels, or -1."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_positions(column.cat.categories, levels), -1)[column.cat.codes.to_numpy()]
    return _positions(pd.Index(column), levels)


def _positions(values: pd.Index, levels: pd.Index) -> Indices:
    if levels.inferred_type == "boolean" or values.inferred_type == "boolean":
        position = {level: index for index, level in enumerate(levels)}  # where True is 1, as in Python
        return np.array([position.get(value, -1) for value in values], dtype=np.intp)
    return levels.get_indexer(values)


def normal_form(text: str) -> str:
    """Text without the differences that typing makes: case, spaces, invisible characters and Unicode form."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return " ".join(text.casefold().split())


def _spelling(text: str) -> str:
    """The normal form without punctuation, unless the text is nothing else."""
    form = normal_form(text)
    if form.isalnum():
        return form
    unquoted = form.strip("\"'") if form[:1] in "\"'" else form
    return " ".join(_PUNCTUATION.sub(" ", unquoted).split()) or form


def require_no_twins(levels: pd.Index, subject: str, on_purpose: str) -> None:
    """Refuse text levels that differ only in typing. `on_purpose` says how to keep them apart."""
    if levels.inferred_type != "string":
        return
    first: dict[str, str] = {}
    for level in levels:
        twin = first.setdefault(_spelling(level), level)
        if twin != level:
            shown = listed([twin, level]) if twin.casefold() == level.casefold() else f"{twin!a} and {level!a}"
            raise InputError(
                f"{subject} has levels that differ only in case, spaces, punctuation or Unicode form, such as {shown}. "
                f"Make them the same, or {on_purpose} if they are different levels."
            )


def require_levels_meant(name: str, rows_by_level: pd.Series, argument: str) -> None:
    """Refuse a variable that nobody declared to be a factor, if its values look like dates, numbers or typing slips."""
    subject = f"{name!r} in {argument}"
    on_purpose = f"write C({quoted(name)}) or give it a categorical dtype"
    levels = rows_by_level.index
    is_text = levels.inferred_type == "string"
    forms = [normal_form(level) for level in levels] if is_text else []
    counts = rows_by_level.to_numpy()
    is_date = np.array([bool(_DATE.fullmatch(form)) for form in forms])
    if levels.inferred_type in _DATE_KINDS or (is_text and _nearly_all(is_date, counts)):
        raise InputError(
            f"{subject} holds dates or durations, such as {str(levels[-1])!r}. Convert it to numbers in the unit that "
            f"you mean, or {on_purpose} to make each one a level."
        )
    is_number = np.array([bool(_NUMBER.fullmatch(form)) for form in forms], bool) | _are_measurements(forms)
    if is_text and _nearly_all(is_number, counts):
        strays = "" if is_number.all() else f", apart from {listed(levels[~is_number], 3)}"
        raise InputError(
            f"{subject} holds numbers as text, such as {levels[is_number][0]!r}{strays}. Convert it to numbers, "
            f"or {on_purpose} to make each one a level."
        )
    require_no_twins(levels, subject, on_purpose)


def _are_measurements(forms: Sequence[str]) -> Mask:
    """Which texts are a number and a unit, as "39.1 mm" is and "2b" is not. Most must share one unit."""
    units = [found["unit"] if (found := _WITH_UNIT.fullmatch(form)) else None for form in forms]
    n_numbers = Counter(unit for unit in units if unit)
    least = max(FEWEST_MEASUREMENTS, n_numbers.total() // 2 + 1)
    has_unit = any(unit not in _ORDINAL_ENDINGS and n >= least for unit, n in n_numbers.items())
    return np.array([has_unit and unit is not None for unit in units], bool)


def require_groups_meant(name: str, levels: pd.Index, argument: str) -> None:
    """Refuse to absorb or pool a variable that nobody declared to be a factor, if it is continuous or has slips."""
    subject = f"{name!r} in {argument}"
    on_purpose = f"write C({quoted(name)})"
    if levels.dtype.kind == "f" and (fractions := levels[levels.to_numpy() % 1 != 0]).size:
        raise InputError(
            f"{subject} is continuous, with values such as {fractions[0]:g}, but only a factor may follow a '|'. "
            f"Move it before the '|', or {on_purpose} to make each value a level."
        )
    if levels.dtype.kind == "f" and (np.abs(levels) > LARGEST_LABEL).any():
        raise InputError(
            f"{subject} holds floats above 2**53, where neighbouring labels become one. Make it a column of integers "
            f"or text, or {on_purpose} if the values are distinct as they stand."
        )
    require_no_twins(levels, subject, on_purpose)


def _nearly_all(matches: Mask, counts: Indices) -> bool:
    return matches.mean() >= NEARLY_ALL or counts[matches].sum() >= NEARLY_ALL * counts.sum()


def quoted(name: str) -> str:
    """A column's name, or an expression, as it would be written inside a formula's function."""
    return name if name.isidentifier() or "(" in name else f"`{name}`"
