"""Construction of plain Python data from PyYAML's parser events.

Unlike PyYAML's loaders, this records line numbers, rejects duplicate keys, limits alias expansion,
and resolves scalars by the YAML 1.2 core schema. Tags cannot construct objects.
"""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from typing import Any, NamedTuple

from yaml import MarkedYAMLError, events

from imputeflow.config.base import KeyPath
from imputeflow.config.size_limits import MAX_CONFIG_CHARACTERS, MAX_CONFIG_DEPTH, MAX_CONFIG_NODES

# The C and Python parsers emit events whose attributes depend on the event class.
_Event = Any

_MERGE_KEY = "<<\0"
"""Internal name of the unquoted merge key `<<`, distinct from the ordinary quoted key "<<"."""
_STRING_TAG = "tag:yaml.org,2002:str"

# The YAML 1.2 core schema plus dates. 010, 0x1F and 1_000 remain strings, because converting them
# to numbers would lose characters.
_INTEGER_PATTERN = r"[-+]?(0|[1-9][0-9]*)"
_DATE_PATTERN = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SCALAR_PARSERS: list[tuple[re.Pattern[str], Callable[[str], object]]] = [
    (re.compile(r"~|null|Null|NULL|"), lambda _: None),
    (re.compile(r"true|True|TRUE"), lambda _: True),
    (re.compile(r"false|False|FALSE"), lambda _: False),
    (re.compile(_INTEGER_PATTERN), int),
    (re.compile(rf"({_INTEGER_PATTERN}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
    (re.compile(_DATE_PATTERN), date.fromisoformat),
    (re.compile(rf"{_DATE_PATTERN}[T ][0-9]{{2}}:.+"), datetime.fromisoformat),
]


def parse_plain_scalar(text: str) -> object:
    """Return the value of an unquoted YAML scalar, or `text` if it matches no other type.

    >>> [parse_plain_scalar(text) for text in ("1e3", "true", "NO", "010")]
    [1000.0, True, 'NO', '010']
    """
    for pattern, parse in _SCALAR_PARSERS:
        if pattern.fullmatch(text):
            try:
                return parse(text)
            except ValueError:  # For example the invalid date 2024-13-45.
                return text
    return text


class _ExpandedSize(NamedTuple):
    """The size of a node after alias expansion."""

    node_count: int
    character_count: int
    depth: int


class YamlDocument:
    """The single document of a YAML event stream.

    Attributes
    ----------
    data : object
        The document as dicts, lists and scalars, or None if the stream is empty.
    line_numbers : dict
        The one-based line number of each key path in `data`.

    Raises
    ------
    yaml.MarkedYAMLError
        If the document is invalid or exceeds a limit in `size_limits`.
    """

    def __init__(self, event_stream: Iterator[_Event]) -> None:
        self.data: object = None
        self.line_numbers: dict[KeyPath, int] = {}
        self._event_stream = event_stream
        self._anchors: dict[str, tuple[object, _ExpandedSize]] = {}
        self._node_count = 0
        self._character_count = 0
        self._max_depth = 0
        for event in event_stream:
            if isinstance(event, events.DocumentStartEvent):
                if self.data is not None:
                    raise _make_error(event, "a second document starts here. Use one per file")
                self.data = self._parse_node(next(event_stream), ())

    def _parse_node(self, event: _Event, key_path: KeyPath) -> object:
        """Consume the events of the node that starts with `event`, and return its value."""
        depth = len(key_path)
        self.line_numbers.setdefault(key_path, _get_line_number(event))
        if isinstance(event, events.AliasEvent):
            return self._resolve_alias(event, depth)
        if event.tag not in (None, _STRING_TAG):
            raise _make_error(event, f"the tag {event.tag} is not allowed. Write a plain value")

        # Measure this subtree separately, because each alias of it adds its size again.
        totals_before_node = _ExpandedSize(self._node_count, self._character_count, self._max_depth)
        self._max_depth = 0
        self._add_size(event, _ExpandedSize(1, len(getattr(event, "value", "")), depth))
        value = self._parse_content(event, key_path)
        if event.anchor:
            subtree_size = _ExpandedSize(
                node_count=self._node_count - totals_before_node.node_count,
                character_count=self._character_count - totals_before_node.character_count,
                depth=self._max_depth - depth,
            )
            self._anchors[event.anchor] = value, subtree_size
        self._max_depth = max(self._max_depth, totals_before_node.depth)
        return value

    def _parse_content(self, event: _Event, key_path: KeyPath) -> object:
        if isinstance(event, events.MappingStartEvent):
            return self._parse_mapping(key_path)
        if isinstance(event, events.SequenceStartEvent):
            return [
                self._parse_node(item_event, (*key_path, index))
                for index, item_event in enumerate(self._iter_child_events())
            ]
        is_explicit_string = event.style or event.tag
        return event.value if is_explicit_string else parse_plain_scalar(event.value)

    def _parse_mapping(self, key_path: KeyPath) -> dict[str, object]:
        mapping: dict[str, object] = {}
        inherited: dict[str, object] = {}
        for key_event in self._iter_child_events():
            key = _parse_key(key_event)
            self._character_count += len(key)
            child_path = (*key_path, key)
            if key in mapping:
                raise _make_error(
                    key_event,
                    f"{key_event.value!r} is already set on line {self.line_numbers[child_path]}. "
                    "Remove one of them",
                )
            self.line_numbers[child_path] = _get_line_number(key_event)
            mapping[key] = self._parse_node(next(self._event_stream), child_path)
            if key == _MERGE_KEY:
                inherited = _merge_base_mappings(key_event, mapping[key])
        mapping.pop(_MERGE_KEY, None)
        return inherited | mapping

    def _iter_child_events(self) -> Iterator[_Event]:
        """Yield the next event until the current collection ends. The caller consumes subtrees."""
        while not isinstance(event := next(self._event_stream), events.CollectionEndEvent):
            yield event

    def _resolve_alias(self, event: _Event, depth: int) -> object:
        if event.anchor not in self._anchors:
            raise _make_error(
                event,
                f"the alias *{event.anchor} is undefined or recursive. "
                f"Define &{event.anchor} on a node that ends before it",
            )
        value, size = self._anchors[event.anchor]
        self._add_size(event, size._replace(depth=depth + size.depth))
        return value

    def _add_size(self, event: _Event, size: _ExpandedSize) -> None:
        """Add `size` to the running totals, and raise if one exceeds its limit."""
        self._node_count += size.node_count
        self._character_count += size.character_count
        self._max_depth = max(self._max_depth, size.depth)
        cause = "aliases expand" if isinstance(event, events.AliasEvent) else "the document expands"
        if self._max_depth > MAX_CONFIG_DEPTH:
            problem = f"values are nested more than {MAX_CONFIG_DEPTH} levels deep"
        elif self._node_count > MAX_CONFIG_NODES:
            problem = f"{cause} to more than {MAX_CONFIG_NODES:,} values"
        elif self._character_count > MAX_CONFIG_CHARACTERS:
            problem = f"{cause} to more than {MAX_CONFIG_CHARACTERS:,} characters"
        else:
            return
        raise _make_error(event, f"{problem}, which is the limit")


def _parse_key(event: _Event) -> str:
    """Return a mapping key. Keys name settings and columns, so `1.10` and `null` stay strings."""
    if not isinstance(event, events.ScalarEvent):
        raise _make_error(event, "a key must be a string. Put quotes around {{ templates }}")
    key: str = event.value
    if event.style:
        return key
    if key[:1].isspace():
        raise _make_error(event, "this line is indented with no-break spaces. Use spaces")
    return _MERGE_KEY if key == "<<" else key


def _merge_base_mappings(key_event: _Event, value: object) -> dict[str, object]:
    """Combine the value of a merge key into one mapping. Earlier mappings take precedence."""
    merged: dict[str, object] = {}
    for base in reversed(value if isinstance(value, list) else [value]):
        if not isinstance(base, dict):
            raise _make_error(key_event, "<< takes a mapping or a list of mappings")
        merged |= base
    return merged


def _get_line_number(event: _Event) -> int:
    return int(event.start_mark.line) + 1


def _make_error(event: _Event, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
