"""The CSV writer."""

import re
from typing import BinaryIO

from exactknn._cli.outputs.results import RankingOutput, Table, iter_table_chunks

# A spreadsheet evaluates a cell, even a quoted one, that starts with =, +, - or @ (or their
# full-width forms) after any whitespace. A signed number or a lone sign is not a formula. Leading
# apostrophes are skipped, so that the ids =A1 and '=A1 stay distinct when they are escaped.
_FORMULA = re.compile(r"'*\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@\uff1d\uff0b\uff0d\uff20].", re.DOTALL)


def _format_text_cell(text: str) -> str:
    prefix = "'" if _FORMULA.match(text) else ""
    return '"' + prefix + text.replace('"', '""') + '"'


def write_csv(file: BinaryIO, results: RankingOutput | Table) -> None:
    """Scores are written with ``repr``, so they parse back to the same float64."""
    for chunk_index, table in enumerate(iter_table_chunks(results)):
        if chunk_index == 0:
            file.write(",".join(table).encode() + b"\n")
        cells = (
            map(_format_text_cell if column.dtype == object else repr, column.tolist())
            for column in table.values()
        )
        file.writelines(f"{','.join(row)}\n".encode() for row in zip(*cells, strict=True))
