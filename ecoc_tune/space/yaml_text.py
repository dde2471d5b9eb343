"""YAML 1.2 in and out."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ecoc_tune.errors import InputError, first_line

MAX_VALUES = 10_000
MAX_CHARACTERS = 100_000
_TEXT = "tag:yaml.org,2002:str"
_COLUMN_KEYS = ("data.label", "data.group", "data.drop", "data.weight", "data.time", "data.sheet", "data.split")
# No-break spaces from a web page, where YAML needs plain ones. Within a name they stay.
_PASTED_SPACES = re.compile("(?:^|[-:,{[])[ \u00a0]+|[ \u00a0]+(?=$|[#}\\]])", re.MULTILINE)


def parse_yaml(text: str, origin: str, key: str = "") -> Any:
    """Returns the value of `text`, which stands in a search space under a `key` such as `data.label`."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    reader = YAML(typ="safe", pure=True)
    try:
        root = reader.compose(_PASTED_SPACES.sub(lambda found: found[0].replace("\u00a0", " "), text))
        if root is None:
            return None
        _prepare_nodes(root, key, origin)
        return reader.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = str(error.problem).split(" with value")[0]
        if "\t" in "".join(text.splitlines()[line : line + 1]):
            problem = "YAML allows no tabs here; use spaces"
        raise InputError(f"{origin}, line {line + 1}: {problem}.") from None
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{origin} is not readable as YAML ({first_line(error)}).") from None


def _prepare_nodes(root: Node, key: str, origin: str) -> None:
    """Counts values with aliases expanded, and keeps column names such as `007` as they were typed."""
    waiting = [(root, key)]
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        node, key = waiting.pop()
        if isinstance(node, MappingNode):
            for name, value in node.value:
                if key in ("data.columns", "data.relabel"):
                    name.tag = _TEXT
                if key == "data.relabel" and isinstance(value, ScalarNode) and value.value not in ("null", "~"):
                    value.tag = _TEXT
                last_key = name.value if isinstance(name, ScalarNode) else ""
                waiting.append((value, f"{key}.{last_key}" if key else last_key))
        elif isinstance(node, SequenceNode):
            waiting += [(item, key) for item in node.value]
        elif key in _COLUMN_KEYS and not str(node.tag).endswith(":null"):
            node.tag = _TEXT
    raise InputError(f"{origin} holds more than the limit of {MAX_VALUES:,} values, with aliases expanded.")


def format_yaml(value: object) -> str:
    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.default_flow_style = None
    text = io.StringIO()
    writer.dump(value, text)
    return text.getvalue()
