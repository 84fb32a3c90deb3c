"""A CSV file as rows and columns. Its separator, header and address columns are found by their contents."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from recovery.base.addresses import normal_address
from recovery.errors import Invalid, TooLarge, storable

MAX_BYTES = 20 * 1024 * 1024
MOST_COLUMNS = 500
_HEADER_WITHIN = 50  # rows
_SAMPLE = 500  # rows that have an @
_NO_SEPARATOR = "\x1f"  # each line is one cell, as in `Doe, Ann <ann@example.com>`
# Headings that mean the row's own address, the surest first. They are compared as `word` gives them.
_OWN_ADDRESS = [
    *("emailaddress", "email", "recipient", "recipientemail", "recipientaddress", "address", "mail"),
    *("emailadresse", "to"),
]
_ADDRESS_HEADING = re.compile("mail|add?ress|recipient")

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def address_in(cell: str) -> str:
    """Normalise a cell's address, without the stray quotes that spreadsheets and hand edits leave."""
    if "@" not in cell:
        return ""
    return normal_address(cell.strip("'")) or normal_address(cell.strip("'\""))


def word(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


class Sheet:
    """Columns are numbered from 0 here, and from 1 for people."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise TooLarge("file", "it is over the limit of 20 MiB: split it")
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise Invalid("file", "it is a workbook or an archive, so no column can be read: save it as CSV")
        lines = io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).readlines()
        self.separator = _separator(lines)
        rows = list(_rows(lines, self.separator))
        if any(len(cells) > MOST_COLUMNS for _, cells in rows):
            raise Invalid("file", f"a row has over {MOST_COLUMNS} cells: put each address on its own line")
        self.header_line, self.headings = _header(rows)
        self.names = [word(heading) for heading in self.headings]
        repeated = [heading.lower() for heading in self.headings]
        self.titles = [row for row in rows if row[0] < self.header_line]
        self.rows = [
            (line, cells)
            for line, cells in rows
            if line > self.header_line and [cell.lower() for cell in cells] != repeated
        ]
        self.sample = _sample(self.rows)
        self.addresses = _addresses_by_column(self.sample)
        if not self.addresses and not set(self.names) & set(_OWN_ADDRESS):
            raise Invalid("file", "no column holds e-mail addresses: save the list as CSV")
        widths = Counter(len(cells) for cells in self.sample)
        self.width = len(self.headings) or max(sorted(widths), key=widths.__getitem__)
        self.columns = range(max([self.width, *widths]))

    def label(self, column: int) -> str:
        heading = storable(cell_at(self.headings, column), 60)
        return f"column {column + 1}" + (f" ({heading})" if heading else "")

    def values(self, column: int) -> list[str]:
        """A sample of the column's cells that are not empty."""
        return [cell for cells in self.sample if (cell := cell_at(cells, column))]

    def find(self, text: str, field: str) -> int:
        """A column by its heading or its number."""
        wanted = text.strip().casefold()
        found = [at for at, heading in enumerate(self.headings) if heading.casefold() == wanted]
        found = found or [at for at in self.columns if str(at + 1) == wanted]
        if len(found) != 1:
            raise Invalid(
                field, f"give the heading or number of {' or '.join(map(self.label, self.columns))}"
            )
        return found[0]

    def address_columns(self) -> list[int]:
        """The columns that hold addresses for the most part, or failing that the one with most."""
        full = [at for at, count in sorted(self.addresses.items()) if 2 * count >= len(self.values(at))]
        named = [self.names.index(name) for name in _OWN_ADDRESS if name in self.names]
        return (
            sorted({*full, *(at for at in named if self.addresses[at])})
            or [at for at, _ in self.addresses.most_common(1)]
            or named[:1]
        )

    def usual_columns(self) -> list[int]:
        """The columns to import unless told otherwise. Empty if that would be a guess."""
        found = self.address_columns()
        if len(found) == 1 or (len(self.rows) == 1 and not self.headings):  # as copied from a To line
            return found
        # A second column may be the sender's, or that of whoever made the entry.
        own = [at for name in _OWN_ADDRESS for at in found if cell_at(self.names, at) == name]
        likely = [
            at
            for at in found
            if 2 * self.addresses[at] > len(self.sample) or _ADDRESS_HEADING.search(cell_at(self.names, at))
        ]
        return own[:1] or (likely if len(likely) == 1 else [])


def _sample(rows: list[Row]) -> list[list[str]]:
    return list(islice((cells for _, cells in rows if any("@" in cell for cell in cells)), _SAMPLE))


def _addresses_by_column(rows: list[list[str]]) -> Counter[int]:
    return Counter(at for cells in rows for at, cell in enumerate(cells[:MOST_COLUMNS]) if address_in(cell))


def _separator(lines: list[str]) -> str:
    """The separator that puts most addresses in one column, and then that which makes most cells."""
    sample = list(islice((line for line in lines if "@" in line), _HEADER_WITHIN))

    def merit(separator: str) -> tuple[int, int]:
        def split(some: list[str]) -> list[list[str]]:
            options = {"delimiter": separator, "skipinitialspace": True}
            return [next(csv.reader([line[:20_000]], **options), []) for line in some]  # type: ignore[arg-type]

        most = max(_addresses_by_column(split(sample)).values(), default=0)
        return most, sum(map(len, split(lines[:_HEADER_WITHIN])))

    return max([",", ";", "\t", "|", _NO_SEPARATOR], key=merit)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """Each row that is not empty."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            # A quote left open would swallow the rows after it without a word.
            if (
                reader.line_num > start
                and sum(line.count('"') for line in lines[start - 1 : reader.line_num]) % 2
            ):
                raise csv.Error
            if any(cell.strip() for cell in cells):
                yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error:
        raise Invalid("file", f"line {start} is not CSV: look for a quote that is never closed") from None


def _header(rows: list[Row]) -> Row:
    """The row that names the columns, or line 0. Whatever is above it is a title."""
    counts = _addresses_by_column(_sample(rows))
    main = counts.most_common(1)[0][0] if counts else None
    candidates, above = [], 0
    for line, cells in rows[:_HEADER_WITHIN]:
        heads = [cell for at, cell in enumerate(cells) if counts[at] or not counts]
        if any("@" in cell for cell in cells):
            above += main is not None and "@" in cell_at(cells, main)
            continue
        sure = any(word(cell) in _OWN_ADDRESS for cell in heads)
        # `ann.example.com` is a mistyped address. One address may be in a title: `Exported by,ann@…`.
        plausible = main is not None and not re.fullmatch(r"|\S+\.\w{2,}", cell_at(cells, main))
        if (sure and above <= 1) or (plausible and not above):
            named = sure or any(_ADDRESS_HEADING.search(word(cell)) for cell in heads)
            candidates.append(((sum(map(bool, cells)) > 1, named, sure, sum(map(bool, cells))), line, cells))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else (0, [])
