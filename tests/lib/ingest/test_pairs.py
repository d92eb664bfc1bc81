import pytest

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.pairs import read_pairs
from nightmill.lib.ingest.settings import Source


def test_rows_keep_their_order_their_ids_and_their_other_columns(tmp_path):
    file = tmp_path / "pairs.csv"
    file.write_text("note;movieId;User ID\r\nb;007; 12.0\r\n;NA;NULL\r\nb;007; 12.0\r\n", "utf-16")
    rows = read_pairs(file, [Source(table="ratings", path="in", columns={"item_id": ["film", "movieId"]})])
    assert list(rows.columns) == ["user_id", "item_id", "note"]
    assert rows.to_numpy().tolist() == [["12", "007", "b"], ["", "NA", ""], ["12", "007", "b"]]


def test_a_header_alone_is_no_rows(tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,item_id\n")
    assert read_pairs(tmp_path / "pairs.csv", []).shape == (0, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("user_id,item_id\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields"), ("1,2\n3,4\n", "header"), (None, "No such file")],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "pairs.csv").write_text(content)
    with pytest.raises(UserError, match=cause):
        read_pairs(tmp_path / "pairs.csv", [])
