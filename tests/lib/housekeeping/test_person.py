import pandas as pd

from nightmill.lib.housekeeping.erase_rows import erase_from_folder
from nightmill.lib.housekeeping.person import Person, detector_users


def left(folder, person, **columns):
    pd.DataFrame(columns).to_parquet(folder / "rows.parquet")
    erase_from_folder(folder, person)
    return pd.read_parquet(folder / "rows.parquet").to_numpy().tolist()


def test_a_machine_with_the_same_id_keeps_its_scores(tmp_path):
    rows = {"detector": ["hosts", "orders", "orders"], "entity": ["7", "7", "07"]}
    columns = detector_users([{"hosts": {"table": "load", "entity": "host"}}])
    assert left(tmp_path, Person("7", columns), **rows) == [["hosts", "7"], ["orders", "07"]]


def test_a_reject_goes_if_a_whole_field_is_the_id(tmp_path):
    theirs = ["O'Neil, A\tx", 'x,"O\'Neil, A",y', "x:: O'Neil, A::y", '{"user": "O\'Neil, A"}']
    person, other = Person("O'Neil, A", delimiters={"::"}), "x;O'Neil, Ann;y"
    assert left(tmp_path, person, table_name="events", raw=[*theirs, other]) == [["events", other]]
