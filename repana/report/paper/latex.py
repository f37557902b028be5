"""Write one measure of a run as a LaTeX table that needs only the booktabs package."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from anyascii import anyascii

from repana._utils.errors import RepanaError
from repana.results.run import Run
from repana.results.tables import COLUMNS

_KEYS = ("study", "site", "grouping", "group", "pooling", "other_model", "layer", "head", "index", "removed")
"""The columns that say what a row measures. Each is shown if it varies, and is otherwise named in the comment."""
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))
_COMMANDS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # a rule or a line break would take these as options
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\`{}", "–": "--"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "ß": r"\ss{}"},
}


def latex_table(
    run: Run, study: str, measure: str, models: Sequence[str] | None = None, where: Mapping[str, object] | None = None
) -> str:
    """Return a booktabs `tabular` of one measure, with its 95% intervals and chance level.

    Layers are rows and models are columns. If each model has only one value, the models are the rows. Scripts that
    pdflatex cannot print are transliterated, and a comment at the end of the line keeps the original text.

    Args:
        run: The run.
        study: The study whose table holds the measure.
        measure: A value of that table's `measure` column.
        models: The models or stacks to show, in order. By default, all that have the measure.
        where: For each column to filter on, a value or a list of values. The output's `layer` is "final".
    """
    _require("table for the study", study, filter(run.has_table, run.studies))
    rows, names = _of_models(_selected(run.table(study), measure, where or {}), run.series_names(), models)
    keys = _keys(rows)
    if rows.duplicated(["series", *keys]).any():
        rows, keys = rows.assign(row=rows.groupby(["series", *keys], dropna=False).cumcount() + 1), [*keys, "row"]
    if rows["series"].is_unique:
        rank = ["rank"] if "rank" in rows and rows["rank"].nunique() > 1 else []
        rows = rows.sort_values(rank if rank and models is None else "series", kind="stable")
        rows = rows.assign(model=[names[series] for series in rows["series"]], series=0)
        lines = _tabular(rows, ["model", *keys, *rank], [_title(measure)])
    else:
        lines = _tabular(rows.sort_values(keys, key=_sort_key, kind="stable"), keys, names)
    corpus = Path(run.record.get("corpus", {}).get("name", "saved states")).name  # a paper's source may be published
    facts = [f"{measure} ({study}) on {corpus}"]
    named = rows.filter(list(dict.fromkeys([*_KEYS, "other_layer", *(where or ())]))).dropna(axis="columns")
    facts += [f"{key} = {_label(column.iloc[0])}" for key, column in named.items() if column.nunique() == 1]
    facts += ["the tags are model-labelled"] if "model-labelled" in set(rows.get("labels", ())) else []
    facts += ["brackets give 95% intervals"] if rows["low"].notna().any() else []
    return "\n".join([f"% {_one_line('; '.join(facts))}.", *lines, r"\bottomrule", r"\end{tabular}", ""])


def _require(what: str, name: object, choices: Iterable[str]) -> None:
    """Raise an error that lists the choices, unless `name` is one of them."""
    if name not in (known := list(dict.fromkeys(choices))):
        listed = _one_line(", ".join(known[:50])) + (" and others" if known[50:] else "")
        raise RepanaError(f"There is no {what} {name!r}.", hint=f"Choose from: {listed}.")


def _selected(table: pd.DataFrame, measure: str, where: Mapping[str, Any]) -> pd.DataFrame:
    """Return the rows that match. The output becomes the layer "final", so that models of any depth share its row."""
    _require("measure", measure, table["measure"])
    rows = table[table["measure"] == measure]
    rows = rows.assign(layer=rows["layer"].astype(object).mask(rows["site"] == "final", "final"))
    for column, wanted in where.items():
        _require("column", column, rows.columns)
        values = [_label(value) for value in (wanted if pd.api.types.is_list_like(wanted) else [wanted])]
        for value in values or [""]:
            _require(f"selected row whose {column} is", value, rows[column].map(_label))
        rows = rows[rows[column].map(_label).isin(values)]
    return rows.assign(site=rows["site"].replace("final", "block"))


def _of_models(
    rows: pd.DataFrame, names: Mapping[tuple[str, str], str], models: Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of the chosen stacks and the stacks' names. The new column `series` indexes the names."""
    of_rows = list(zip(rows["model"], rows["stack"], strict=True))
    stacks = [stack for stack in names if stack in of_rows]
    if models is not None:
        models = [models] if isinstance(models, str) else list(models)
        for model in models or [""]:
            _require("selected row of the model", model, (name for one in stacks for name in (one[0], names[one])))
        stacks = list(dict.fromkeys(one for model in models for one in stacks if model in (one[0], names[one])))
    rows = rows.assign(series=[stacks.index(stack) if stack in stacks else -1 for stack in of_rows])
    return rows[rows["series"] >= 0], [names[stack] for stack in stacks]


def _keys(rows: pd.DataFrame) -> list[str]:
    """Choose the leading columns: those of `_KEYS` that vary, then any others that are needed to tell rows apart."""
    keys = [key for key in _KEYS if key in rows and rows[key].nunique(dropna=False) > 1]
    keys = [key for key in keys if key != "layer" or "removed" not in keys]  # the removed blocks include the layer
    for column in rows.columns.drop([*COLUMNS, *_KEYS, "series"], errors="ignore"):
        # Most other columns are results, such as a rank, and may differ between the models in one row.
        known = ["measure" if column in ("other_stack", "other_layer") else "series", *keys]
        if rows.duplicated([*known, column]).sum() < rows.duplicated(known).sum():
            keys.append(column)
    return keys


def _sort_key(column: pd.Series) -> pd.Series:
    """Order numbers by size with the final layer last, and text as it first appears."""
    column = column.mask(column == "final", math.inf).astype(float) if column.name == "layer" else column
    return column if pd.api.types.is_numeric_dtype(column) else pd.Series(pd.factorize(column)[0], column.index)


def _tabular(rows: pd.DataFrame, keys: list[str], names: list[str]) -> list[str]:
    """Return the lines of a table that has a column for each series, and another for its chance if that varies."""
    cells, places = _cells(rows), rows.groupby(keys, sort=False, dropna=False).ngroup()
    chances = cells["chance"].groupby(rows["series"])
    parts = ["value", "chance"] if chances.nunique().max() > 1 else ["value"]
    grid = cells[parts].set_index([places, rows["series"]]).unstack(fill_value="--")
    grid = grid[[(part, series) for series in range(len(names)) for part in parts]]
    titles = [*map(_title, keys), *(title for name in names for title in (name, "Chance")[: len(parts)])]
    lines = [rf"\begin{{tabular}}{{{'l' * len(keys)}{'r' * grid.shape[1]}}}", r"\toprule", _line(titles), r"\midrule"]
    lines += [
        _line([_label(rows.at[at, key]) for key in keys], grid.loc[n]) for at, n in places.drop_duplicates().items()
    ]
    if "chance" not in parts and rows["chance"].notna().any():
        lines += [r"\midrule", _line(["Chance", *[""] * (len(keys) - 1)], chances.first())]
    return lines


def _cells(rows: pd.DataFrame) -> pd.DataFrame:
    """Write values and chance levels, to two digits of a typical interval's width and 2 to 4 of a typical value."""
    sizes = (column[column.between(0, math.inf, "neither")] for column in (rows["value"].abs(), rows.high - rows.low))
    value, width = (math.floor(math.log10(size.median())) if len(size) else None for size in sizes)
    decimals = 2 - (value or 0) if width is None else 1 - max(min(width, value or 0), (value or 0) - 2)
    numbers = rows[["value", "low", "high", "chance"]]
    decimals = 0 if (numbers.fillna(0) % 1 == 0).all(axis=None) else min(max(decimals, 0), 10)
    text = numbers.map(lambda x: "--" if math.isnan(x) else f"${x:z.{decimals}f}$".replace("inf", r"\infty"))
    intervals = (r" {\scriptsize [" + text["low"] + ", " + text["high"] + "]}").where(rows["low"].notna(), "")
    return text.assign(value=text["value"] + intervals)


def _line(texts: Sequence[str], numbers: Iterable[str] = ()) -> str:
    """Return a line of the table: plain texts, then cells that are already LaTeX."""
    originals = [_one_line(text) for text in texts if re.search(r"[^\x00-\x7f–]", text)]
    return " & ".join([*map(_escape, texts), *numbers]) + r" \\" + (f" % {'; '.join(originals)}" if originals else "")


def _escape(text: str) -> str:
    """Return LaTeX that prints a text in any font encoding."""
    spaced = re.findall(r"([-',])(?=\1)|(.)", unicodedata.normalize("NFC", _one_line(text)))  # TeX joins doubled marks
    return "".join(f"{doubled}{{}}" if doubled else _escape_character(single) for doubled, single in spaced)


def _escape_character(character: str) -> str:
    """Return LaTeX for one character, or for its transliteration, or else its code point."""
    if character in _COMMANDS or character.isascii():
        return _COMMANDS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return _escape(anyascii(character)) or (
        "" if unicodedata.category(character)[0] in "ML" else f"U+{ord(character):04X}"
    )


def _label(value: Any) -> str:
    """Return the plain text of a cell. Whole numbers have no decimals."""
    return "–" if pd.isna(value) else f"{value:.8g}" if isinstance(value, float) else str(value)


def _title(column: str) -> str:
    """Return the heading for a column or a measure."""
    return column.replace("_", " ").capitalize()


def _one_line(text: str) -> str:
    """Replace line breaks and other unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
