"""The one case in which rows affect each other: a file or a frame that shows it is spelled unlike the training rows.

Records never do. For the rest, this module looks at whole columns before any row is encoded, and returns formats
with the other decimal mark or the other order of day and month. Encoding then reads each cell alone.
"""

from collections.abc import Iterable

from ecoc_tune.inputs.columns.column import Spelled
from ecoc_tune.inputs.columns.date import Date
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.numerals import Evidence
from ecoc_tune.inputs.table import ReadOptions, Source, Table
from ecoc_tune.notes import note

_SEVERAL_CELLS = 2
_USUAL_SEPARATOR = ","


def as_spelled_in(pieces: Iterable[Table], input_format: InputFormat, options: ReadOptions) -> InputFormat:
    """Returns the format to read this table by."""
    spelled = {column.name: column for column in input_format.columns if isinstance(column, Spelled)}
    chosen = {name: spelling for name, column in spelled.items() if (spelling := column.spelling_in(options))}
    evidence = {name: Evidence() for name in spelled if name not in chosen}

    undecided = set(evidence)
    source = None
    for piece in pieces if undecided else []:
        source = piece.source
        if source.is_records:
            break
        piece = piece.respelled(input_format.names)
        for name in undecided & piece.columns.keys():
            for _, cells in piece.cells_by_type(name):
                evidence[name].add(spelled[name].evidence_in(cells))
            if evidence[name].cells_for[spelled[name].spelling] and not isinstance(spelled[name], Date):
                undecided.remove(name)  # a single cell with the stored decimal mark keeps it
        if not undecided:
            break

    for name in sorted(undecided):
        if source is None:
            break
        spelled[name].refuse_mixed_spellings(evidence[name], source.origin)
        if shown := _other_spelling(spelled[name], evidence[name], source, input_format.separator):
            chosen[name] = shown
    if not chosen:
        return input_format
    columns = [
        column.with_spelling(chosen[column.name]) if isinstance(column, Spelled) and column.name in chosen else column
        for column in input_format.columns
    ]
    return input_format.model_copy(update={"columns": columns})


def _other_spelling(column: Spelled, evidence: Evidence, source: Source, trained_separator: str | None) -> str | None:
    shown = +evidence.cells_for
    spelling = None
    if len(shown) == 1 and shown.total() >= _SEVERAL_CELLS:
        (spelling,) = shown
    elif evidence.doubtful and source.separator and source.separator != (trained_separator or _USUAL_SEPARATOR):
        spelling = column.spelling_for_separator(source.separator, evidence.doubtful)
    if spelling in (None, column.spelling) or shown.keys() - {spelling}:
        return None
    is_news = column.spelling is not None or evidence.doubtful is not None
    if is_news and (column.spelling, spelling) != (None, "."):
        note(
            f"{source.origin}: column {column.name!r} is not spelled as in training, "
            f"so all of it is read {column.describe_spelling(spelling)}."
        )
    return spelling
