"""A project's labeling config: what it asks for, and the controls that show a window."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, ParseError
from xml.sax.saxutils import quoteattr

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from spanloop.corpus import Schema, SpanloopError

MAX_CONFIG_LENGTH = 1_000_000
MAX_CONFIG_DEPTH = 100
MAX_LABELS = 500
CONTEXT_LABEL = "context"
HINT_KEY = "window_hint"
_WINDOW_KEYS = {HINT_KEY, "source_task", "window_start", "window_end"}

# The editor's own pattern for a reference to task data.
_VARIABLE = re.compile(r"\$[\w\[\].{}]+", re.ASCII)
_ADDED_CONTROLS = re.compile(r'(?:  )?<View className="spanloop-window">.*?</View>\s*</View>\n?', re.DOTALL)


class LabelingConfigError(SpanloopError):
    """A labeling config that spanloop cannot serve."""


@dataclass(frozen=True)
class TextField:
    """A Text tag and the Labels tags that mark it."""

    name: str
    value: str
    control_of: Mapping[str, str]  # entity label -> name of its Labels tag
    context_control: str | None = None

    @property
    def data_keys(self) -> list[str]:
        """The top-level keys of task data that the text is made of."""
        return [re.split(r"[.\[]", variable[1:])[0] for variable in _VARIABLE.findall(self.value)]

    def text_of(self, data: Mapping[str, Any]) -> str:
        """The text as the editor shows it, which is what offsets refer to. Empty if it is missing."""
        if _VARIABLE.fullmatch(self.value):
            # A text file uploaded before the project had a config is stored under "$undefined$".
            return _shown(_look_up(data, self.value[1:]), missing=_shown(data.get("$undefined$"), missing=""))
        return _VARIABLE.sub(
            lambda name: _shown(_look_up(data, name[0][1:]), missing="undefined"), self.value
        )


@dataclass(frozen=True)
class LabelingConfig:
    fields: tuple[TextField, ...]
    relations: tuple[str, ...] = ()
    # Data that other tags show. Label Studio refuses to import a task without it.
    other_keys: frozenset[str] = frozenset()

    def completed(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: "" for key in sorted(self.other_keys) if data.get(key) is None}}

    @property
    def field(self) -> TextField:
        """The text that is pre-annotated and cut into windows."""
        return self.fields[0]

    @property
    def schema(self) -> Schema:
        return Schema(tuple(self.field.control_of), self.relations)


def _look_up(data: Any, path: str) -> Any:
    if path in data:
        return data[path]
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(data, list) and step.isdigit() and int(step) < len(data):
            data = data[int(step)]
        elif isinstance(data, dict) and step in data:
            data = data[step]
        else:
            return None
    return data


def _shown(value: Any, *, missing: str) -> str:
    return str(value) if isinstance(value, str | int | float) else missing


def _attribute(element: Element, name: str) -> str:
    """The editor ignores the letter case of attributes."""
    return next((value for key, value in element.attrib.items() if key.lower() == name), "")


def _tags(parent: Element, name: str) -> list[Element]:
    return [element for element in parent.iter() if element.tag.lower() == name]


def _values(parent: Element, name: str) -> list[str]:
    """The names under which results store a control's choices: the alias, where there is one."""
    values = (_attribute(tag, "alias") or _attribute(tag, "value") for tag in _tags(parent, name))
    return list(dict.fromkeys(filter(None, values)))


def _parse_xml(xml: str) -> Element:
    if len(xml) > MAX_CONFIG_LENGTH:
        raise LabelingConfigError(f"The labeling config is over {MAX_CONFIG_LENGTH:,} characters long.")
    try:
        root: Element = fromstring(xml.strip(), forbid_dtd=True)
    except DefusedXmlException:
        raise LabelingConfigError("The labeling config has a DOCTYPE. Remove it.") from None
    except (ParseError, ValueError) as error:
        raise LabelingConfigError(f"The labeling config is not valid XML: {error}") from None
    level = [root]
    for _ in range(MAX_CONFIG_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise LabelingConfigError(f"The labeling config nests its tags over {MAX_CONFIG_DEPTH} deep.")
    return root


def _read_field(text: Element, controls: list[Element], hidden: set[Element]) -> TextField:
    control_of: dict[str, str] = {}
    context_control = None
    for control in controls:
        labels = _values(control, "label")
        if labels == [CONTEXT_LABEL] and control in hidden:
            context_control = _attribute(control, "name")
        else:
            for label in labels:
                control_of.setdefault(label, _attribute(control, "name"))
    field = TextField(_attribute(text, "name"), _attribute(text, "value"), control_of, context_control)
    if control_of and _attribute(text, "valuetype").lower() == "url":
        raise LabelingConfigError(
            f"The Text tag '{field.name}' loads its text from a URL. "
            "Import the texts themselves, and remove valueType from the tag."
        )
    return field


@lru_cache(maxsize=32)
def parse_config(xml: str) -> LabelingConfig:
    root = _parse_xml(xml)
    hidden = {
        control
        for view in _tags(root, "view")
        if re.search(r"display\s*:\s*none", _attribute(view, "style"))
        for control in view
    }
    controls_of: dict[str, list[Element]] = {}
    for control in _tags(root, "labels"):
        controls_of.setdefault(_attribute(control, "toname"), []).append(control)
    fields = [
        _read_field(text, controls_of.pop(_attribute(text, "name"), []), hidden)
        for text in _tags(root, "text")
    ]
    fields = [field for field in fields if field.control_of and field.data_keys]
    shown = (re.search(r"\$(\w+)(?![\w.\[])", tag.get("value", "")) for tag in root.iter() if tag.get("name"))
    text_keys = {key for field in fields for key in field.data_keys}
    other_keys = frozenset(match[1] for match in shown if match) - text_keys
    config = LabelingConfig(tuple(fields), tuple(_values(root, "relation")), other_keys)
    if reserved := text_keys & _WINDOW_KEYS:
        raise LabelingConfigError(
            f"Window tasks use the data key '{min(reserved)}'. Keep the text under another."
        )
    if not config.fields:
        raise LabelingConfigError(
            "The labeling config needs a Text tag that shows task data, and a Labels tag with at least one "
            "Label whose toName names it. HyperText and Paragraphs are not supported."
        )
    if max(len(config.field.control_of), len(config.relations)) > MAX_LABELS:
        raise LabelingConfigError(f"The labeling config has over {MAX_LABELS} entity or relation labels.")
    return config


def add_window_controls(xml: str) -> str:
    """Append the hidden control that greys a window's context. The user's own XML stays as typed."""
    field = parse_config(xml).field
    if field.context_control:
        return xml
    taken = {_attribute(element, "name") for element in _parse_xml(xml).iter()}
    name = CONTEXT_LABEL
    while name in taken:
        name = f"spanloop_{name}"
    hint = "" if f"${HINT_KEY}" in xml else f'\n    <Header size="5" value="${HINT_KEY}"/>'
    # The odd hotkey keeps the hidden label off the number keys.
    controls = f"""  <View className="spanloop-window">
    <Style>
      .htx-highlight[data-label$="{CONTEXT_LABEL}"]::after {{ display: none; }}
      .spanloop-window * {{ font-weight: 400 !important; color: #777 !important; }}
    </Style>{hint}
    <View style="display: none">
      <Labels name="{name}" toName={quoteattr(field.name)}>
        <Label value="{CONTEXT_LABEL}" background="#777777" hotkey="ctrl+alt+shift+w"/>
      </Labels>
    </View>
  </View>
"""
    without_comments = re.sub(r"<!--.*?-->", lambda comment: " " * len(comment[0]), xml, flags=re.DOTALL)
    root_end = without_comments.rindex("</")
    return xml[:root_end] + controls + xml[root_end:]


def remove_window_controls(xml: str) -> str:
    return _ADDED_CONTROLS.sub("", xml, count=1)
