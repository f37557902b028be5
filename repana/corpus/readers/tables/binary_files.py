"""Read Parquet files and Excel workbooks."""

import json
import warnings
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from repana._utils.errors import RepanaError, first_line, option
from repana.corpus.batch import BATCH_BYTES
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.frames import ARROW_BATCH_ROWS, arrow_chunks, row_fault, with_progress
from repana.corpus.readers.tables.grid import Grid, read_grid
from repana.corpus.readers.tables.header import TITLE_ROWS, Row, named_header, unnamed_header, without_titles
from repana.corpus.readers.tables.records import Chunk, read_records
from repana.corpus.readers.textfile import bytes_of, check_expansion, check_unpacked_size
from repana.corpus.sentence import Reader


def read_parquet(path: Path, columns: Columns) -> Reader:
    """Read a Parquet file. Class labels get the names that Hugging Face datasets stores with them."""
    check_expansion(path)

    def records(wanted: Set[int] | None) -> Iterator[tuple[Sequence[int], Chunk]]:
        with _opened(path, "Parquet file") as stream, pq.ParquetFile(stream) as file:
            schema = file.schema_arrow
            names = [field.name for field in schema if "binary" not in str(field.type) and "__index_" not in field.name]
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
            batch_rows = min(ARROW_BATCH_ROWS, 1 + BATCH_BYTES // max(1, row_bytes))
            yield from arrow_chunks(file.iter_batches(batch_rows, columns=names), _class_names(schema), wanted)

    with _opened(path, "Parquet file") as stream:
        total = pq.read_metadata(stream).num_rows
    return read_records(with_progress(records, str(path), total), row_fault(str(path)), columns, "Parquet")


def read_xlsx(path: Path, columns: Columns) -> Reader:
    """Read the first sheet of a workbook that names the text column, or else its first sheet that is not empty."""
    check_expansion(path)
    with _opened(path, "Excel workbook") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles that it does not support
        check_unpacked_size(path, sum(member.file_size for member in ZipFile(stream).infolist()))
        frames = pd.read_excel(stream, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    sheets = {name: frame.fillna("").to_numpy().tolist() for name, frame in frames.items()}
    tops = {name: top for name, rows in sheets.items() if (top := _top_rows(rows))}
    if not tops:
        raise RepanaError(f"{path}: the workbook is empty.", hint="Check that this is the right corpus.")
    sheet = next((name for name, top in tops.items() if named_header(top, columns)), next(iter(tops)))
    header, _ = named_header(tops[sheet], columns) or (unnamed_header(tops[sheet], columns), False)
    first = header.line + 1 if header else without_titles(tops[sheet])[0].line
    rows = sheets[sheet][first - 1 :]

    def fault(line: int, problem: str, hint: str) -> RepanaError:
        return RepanaError(f"{path}, sheet {sheet!r}, row {line}: {problem}", hint=hint)

    chunk = list(range(first, first + len(rows))), rows
    reader = read_grid(Grid([chunk], header, fault, f"a workbook (sheet {sheet!r}, from row {first})"), columns)
    note = f"{path}: one of {len(tops)} sheets was read. To choose another, name its {option('text_column')}."
    return replace(reader, notes=(note,)) if len(tops) > 1 else reader


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """Open a binary file, and turn the failures of the library that parses it into a `RepanaError`."""
    with bytes_of(path) as stream:
        try:
            yield stream
        except RepanaError:
            raise
        except Exception as error:  # a damaged file can fail in the zip, XML or Arrow layer
            raise RepanaError(f"{path}: not a readable {kind} ({first_line(error)}).", hint="Save it again.") from None


def _top_rows(rows: list[list[str]]) -> list[Row]:
    """Return the first rows of a sheet that have a filled cell."""
    numbered = (Row(line, [cell.strip() for cell in cells]) for line, cells in enumerate(rows, start=1))
    return list(islice((row for row in numbered if row.width), TITLE_ROWS))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of the classes of each label, from the metadata that Hugging Face datasets writes."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labels = {
            name: feature.get("feature", feature) for name, feature in features.items() if isinstance(feature, dict)
        }
        return {name: label["names"] for name, label in labels.items() if isinstance(label.get("names"), list)}
    return {}
