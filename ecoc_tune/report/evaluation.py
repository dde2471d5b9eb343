"""A model's figures on newly labelled data."""

from pydantic import BaseModel

from ecoc_tune.ensemble.statistics import ClassFigures, CoveragePoint
from ecoc_tune.errors import some_of
from ecoc_tune.report.formatting import aligned, interval, percent
from ecoc_tune.report.tables import coverage_table, weakest_class_table
from ecoc_tune.runs.audit import Confusion

_MOST_CLASSES_LISTED = 200
_WEAKEST_OF_MANY = 20


class PolicyFigures(BaseModel):
    """Each is None where the policy lacks that part."""

    promised_precision: float | None = None
    precision: float | None = None  # of the answered rows
    precision_low: float | None = None  # its 95% interval
    precision_high: float | None = None
    promised_coverage: float | None = None
    shortlist_coverage: float | None = None
    shortlist_size: float | None = None
    cost: float | None = None  # the mean, if every row were answered
    cost_without: float | None = None  # the same for the likeliest classes

    def sentences(self, share_answered: float) -> list[str]:
        sentences = []
        if self.promised_precision:
            sentences.append(
                f"It answers {percent(share_answered)} of the rows; the scores above count the rest as wrong."
            )
        if self.precision is not None:
            sentences.append(
                f"{percent(self.precision)} of its answers are right (95% interval "
                f"{interval(self.precision_low, self.precision_high)}); it promises {percent(self.promised_precision)}."
            )
        if self.promised_coverage:
            sentences.append(
                f"Its short lists have {self.shortlist_size:.2f} classes on average, and hold the true one in "
                f"{percent(self.shortlist_coverage)} of the rows; it promises {percent(self.promised_coverage)}."
            )
        if self.cost is not None:
            sentences.append(
                f"The mean cost of its answers is {self.cost:.4g}; without the costs it is {self.cost_without:.4g}."
            )
        return sentences


class Evaluation(BaseModel):
    rows: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    coverage: float
    top_5_accuracy: float
    log_loss: float
    calibration_error: float
    is_weighted: bool  # whether the scores count each row by its weight
    unseen_classes: list[str]
    per_class: list[ClassFigures]
    confusions: list[Confusion]
    coverage_curve: list[CoveragePoint]
    policy: PolicyFigures | None = None

    def __str__(self) -> str:
        blocks = [
            f"On {self.rows:,} rows: accuracy {percent(self.accuracy)}, top-5 accuracy {percent(self.top_5_accuracy)}, "
            f"balanced accuracy {percent(self.balanced_accuracy)}, macro F1 {percent(self.macro_f1)}, "
            f"log-loss {self.log_loss:.3f}, calibration error {percent(self.calibration_error)}."
        ]
        if self.is_weighted:
            blocks[0] += "\nThese scores are weighted: each row counts by its weight."
        if self.unseen_classes:
            blocks[0] += f"\nClasses that the model never saw count as mistakes: {some_of(self.unseen_classes, 20)}."
        if self.policy:
            blocks.append("\n".join(self.policy.sentences(self.coverage)))
        if len(self.per_class) <= _MOST_CLASSES_LISTED:
            blocks.append(f"Each class, the weakest first:\n{aligned(weakest_class_table(self.per_class))}")
        else:
            weakest = aligned(weakest_class_table(self.per_class, _WEAKEST_OF_MANY))
            blocks.append(f"The weakest of {len(self.per_class):,} classes (--json has them all):\n{weakest}")
        if self.confusions:
            rows = [[str(row.label), str(row.taken_for), str(row.rows)] for row in self.confusions]
            blocks.append(f"The commonest confusions:\n{aligned((['class', 'taken for', 'rows'], rows), words=True)}")
        return "\n\n".join([*blocks, f"If it answers only when sure:\n{aligned(coverage_table(self.coverage_curve))}"])
