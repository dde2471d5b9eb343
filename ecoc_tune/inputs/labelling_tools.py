"""The columns that labelling tools add to their exports. They can tell the label, and new rows will not have them."""

from collections.abc import Collection

from ecoc_tune.inputs.values import folded

# For each tool: the columns that are particular to it, and those that other tables have too.
_COLUMNS_OF_TOOLS = {
    "Label Studio": ("annotator annotation_id lead_time", "id agreement created_at updated_at"),
    "Prodigy": ("_input_hash _task_hash _annotator_id _session_id _view_id _timestamp", "answer"),
    "Argilla": (
        "annotation_agent prediction_agent multi_label event_timestamp",
        "id prediction status explanation metrics vectors",
    ),
    "Mechanical Turk": (
        "hitid hittypeid assignmentid workerid worktimeinseconds assignmentstatus lifetimeapprovalrate",
        "accepttime submittime creationtime expiration autoapprovaltime approvaltime rejectiontime reward "
        "last30daysapprovalrate last7daysapprovalrate",
    ),
}
_FEWEST_PARTICULAR_COLUMNS = 2  # one alone, such as `lead_time`, is an ordinary column


def tools_of_columns(names: Collection[str]) -> dict[str, str]:
    """Returns the columns that a labelling tool wrote, each with the name of that tool."""
    found: dict[str, str] = {}
    for tool, (particular, general) in _COLUMNS_OF_TOOLS.items():
        if sum(folded(name) in particular.split() for name in names) >= _FEWEST_PARTICULAR_COLUMNS:
            found |= {name: tool for name in names if folded(name) in f"{particular} {general}".split()}
    return found
