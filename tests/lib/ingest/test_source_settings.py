import pytest
from pydantic import ValidationError

from nightmill.lib.ingest.settings import Source


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "../events"}, "no table name"),
        ({"table": "_private"}, "no table name"),
        ({"table": "Rejects"}, "writes the table 'rejects' itself"),
        ({"table": "Events"}, "as 'events'"),
        ({"columns": {"userid": "Customer"}}, "did you mean 'user_id'"),
        ({"encoding": "klingon"}, "no known encoding"),
        ({"delimiter": '"'}, "cannot hold a quote"),
    ],
)
def test_wrong_settings_name_the_cause(settings, message):
    with pytest.raises(ValidationError, match=message):
        Source(**{"table": "events", "path": "in", **settings})
