"""Small files in each format, written by the libraries that people use."""

import csv
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from chain.corpus import files

WHEN = "Wed Apr 08 23:10:24 +0000 2015"
POSTS = [
    "The café opens at nine, so come early",
    "NA",
    "007",
    'She said "never again" and left; we stayed',
    "Prices rose by £5 — that’s a lot",
    "A plain post about boats and the weather",
    "Señor Müller keeps naïve gnomes | and a pond",
]


def as_csv(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def as_jsonl(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def as_parquet(columns, **options):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data, **options)
    return data.getvalue()


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def as_zip(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def rows_of(path, column=None, extra=()):
    """Return a file's rows as tuples, and what was reported of it."""
    told = []
    batches = list(files.read_rows([path], column, extra, told.append))
    assert all(kind == pa.large_string() for batch in batches for kind in batch.schema.types)
    return [row for batch in batches for row in zip(*(array.to_pylist() for array in batch), strict=True)], told


def short(value):
    return ascii(value)[:24]
