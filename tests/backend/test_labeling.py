from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.backend.labeling import (
    MAX_LABELS,
    LabelingConfigError,
    add_window_controls,
    parse_config,
    remove_window_controls,
)
from tests import clinic

LABELS = '<Labels name="l" toName="t"><Label value="A"/></Labels>'


def test_names_and_the_data_key_come_from_the_config():
    config = parse_config(clinic.CONFIG)
    assert config.schema == clinic.SCHEMA
    assert (config.field.name, config.field.control_of["药物"]) == ("note", "kinds")
    assert config.field.text_of({"body": "x", "text": "y"}) == "x"


def test_aliases_several_controls_and_any_letter_case():
    config = parse_config(
        '<View><text name="t" value="$text"/>'
        '<labels name="a" toname="t"><label value="Drug" alias="D"/></labels>'
        '<Labels name="b" toName="t"><Label value="Dose"/></Labels></View>'
    )
    assert config.field.control_of == {"D": "a", "Dose": "b"}
    assert config.relations == ()


@pytest.mark.parametrize(
    ("value", "data", "text"),
    [
        ("$a.b[1]", {"a": {"b": ["no", "yes"]}}, "yes"),
        ("主诉：$a，$b", {"a": "头痛"}, "主诉：头痛，undefined"),
        ("$text", {"$undefined$": "from a text file"}, "from a text file"),
        ("$text", {"text": 12}, "12"),
        ("$text", {"text": None}, ""),
    ],
)
def test_text_is_what_the_editor_shows(value, data, text):
    assert parse_config(f'<View>{LABELS}<Text name="t" value="{value}"/></View>').field.text_of(data) == text


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("<View>", "not valid XML"),
        (f'<View>{LABELS}<HyperText name="t" value="$x"/></View>', "HyperText"),
        (f'<View>{LABELS}<Text name="t" value="$x" valueType="url"/></View>', "from a URL"),
        (
            '<View><Labels name="l" toName="t" value="$dynamic"/><Text name="t" value="$x"/></View>',
            "one Label",
        ),
        (f'<View>{LABELS}<Text name="t" value="$window_hint"/></View>', "Keep the text under another"),
        ('<!DOCTYPE v [<!ENTITY a "b">]><View>&a;</View>', "DOCTYPE"),
        ("<View>" * 500 + "</View>" * 500, "deep"),
        ("<View>" + " " * 1_000_000 + "</View>", "characters long"),
        (
            '<View><Text name="t" value="$x"/><Labels name="l" toName="t">'
            + "".join(f'<Label value="{n}"/>' for n in range(MAX_LABELS + 1))
            + "</Labels></View>",
            f"over {MAX_LABELS}",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_that_cannot_be_served_is_explained(xml, cause):
    with pytest.raises(LabelingConfigError, match=cause):
        parse_config(xml)


def check_window_controls(xml):
    added = add_window_controls(xml)
    assert parse_config(added).field.context_control
    assert parse_config(added).schema == parse_config(xml).schema
    assert add_window_controls(added) == added
    assert remove_window_controls(added) == xml


@pytest.mark.parametrize(
    "xml",
    [
        clinic.CONFIG,
        clinic.CONFIG.replace("\n</View>", "\n    </View>\n<!-- </View> -->\n"),
        clinic.CONFIG.replace("note", "context"),
        clinic.CONFIG.replace('value="症状"', 'value="context"'),
    ],
)
def test_window_controls_come_and_go_without_a_trace(xml):
    check_window_controls(xml)


def test_real_configs(shared):
    for path in (shared / "data/user-files/configs").glob("*.xml"):
        check_window_controls(path.read_text(encoding="utf-8"))
    ready = (shared / "label-studio/config.xml").read_text(encoding="utf-8")
    assert add_window_controls(ready) == ready
    assert parse_config(ready).schema.entities == ("Drug", "Disease", "Symptom")


@given(st.integers(0, len(clinic.CONFIG)), st.integers(0, 30), st.text('<>/"=&$ aé\0', max_size=5))
def test_a_mangled_config_is_served_or_explained(start, removed, inserted):
    with suppress(LabelingConfigError):
        check_window_controls(clinic.CONFIG[:start] + inserted + clinic.CONFIG[start + removed :])
