"""An audit's findings as tables."""

from ecoc_tune.errors import counted
from ecoc_tune.report.formatting import Table, aligned, percent, score_name, score_value
from ecoc_tune.runs.audit import Audit

_MOST_ROWS = 10


def suspect_table(audit: Audit) -> Table:
    suspects = audit.suspects[:_MOST_ROWS]
    places = audit.sources or [str(suspect["row"]) for suspect in suspects]
    rows = [
        [place, str(suspect["label"]), str(suspect["suggested"]), percent(suspect["probability"])]
        for place, suspect in zip(places, suspects, strict=False)
    ]
    return ["image" if audit.sources else "row", "labelled as", "suggested", "its probability"], rows


def overlap_table(audit: Audit) -> Table:
    rows = [[str(pair.label), str(pair.taken_for), str(pair.rows)] for pair in audit.confusions[:_MOST_ROWS]]
    return ["true class", "taken for", "held-out rows"], rows


def importance_table(audit: Audit, score: str) -> Table:
    rows = [[name, score_value(lost, score)] for name, lost in list(audit.importance.items())[: 2 * _MOST_ROWS]]
    return ["column", f"{score_name(score)} lost without it"], rows


def suspect_count(audit: Audit) -> str:
    sentence = f"{len(audit.suspects):,} of {counted(audit.rows, 'row')} may be mislabelled."
    if audit.unjudged_rows:
        sentence += f" Another {audit.unjudged_rows:,} belong to classes that are too rare to judge."
    return sentence


def audit_summary(audit: Audit, score: str) -> str:
    blocks = [suspect_count(audit)]
    if audit.confusions:
        blocks.append(f"The classes that overlap most:\n{aligned(overlap_table(audit), words=True)}")
    if audit.importance:
        blocks.append(f"The columns that matter most:\n{aligned(importance_table(audit, score))}")
    return "\n\n".join(blocks)
