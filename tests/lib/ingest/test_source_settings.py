import pytest
from pydantic import ValidationError

from nightmill.lib.ingest.settings import Source


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "../events"}, "no table name"),
        ({"table": "_private"}, "no table name"),
        ({"table": "Events"}, "as 'events'"),
        ({"columns": {"userid": "Customer"}}, "did you mean 'user_id'"),
        ({"columns": {"time": ["when", None]}}, "cannot be null"),
        ({"columns": {"price": []}}, "is empty"),
        ({"encoding": "klingon"}, "no known encoding"),
        ({"delimiter": '"'}, "cannot hold a quote"),
    ],
)
def test_wrong_settings_name_the_cause(settings, message):
    with pytest.raises(ValidationError, match=message):
        Source(**{"table": "events", "path": "in", **settings})


def test_plain_names_serialise_as_text_and_a_lists_null_is_no_name():
    source = Source(table="events", path="in", columns={"price": "null", "quantity": ["qty", "null"], "type": None})
    written = '{"columns":{"price":"null","quantity":["qty",null],"type":null}}'
    assert source.model_dump_json(include={"columns"}) == written
