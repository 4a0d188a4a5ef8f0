"""CSV that a spreadsheet opens without running anything."""

import csv
import io
from typing import Any


def to_csv(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    header = list(dict.fromkeys(key for row in rows for key in row))
    for cells in [header, *([row.get(key, "") for key in header] for row in rows)]:
        writer.writerow(map(_inert, cells))
    return text.getvalue().encode("utf-8-sig")  # the mark makes Excel read UTF-8


def _inert(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
