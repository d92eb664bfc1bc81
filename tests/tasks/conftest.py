import pyarrow.parquet as pq
import pytest

from nightmill.lib.store.arrays import load_arrays


def _content(file):
    if file.suffix == ".parquet":
        return repr((pq.read_table(file).to_pydict(), pq.read_metadata(file).to_dict())).encode()
    if file.suffix == ".npz":
        return repr([array.tolist() for array in load_arrays(file).values() if array.dtype.kind == "U"]).encode()
    return file.read_bytes()


@pytest.fixture(scope="session")
def traces():
    """The files under a folder, or under those named in it, that hold a person's id."""

    def found(person, root, *folders):
        files = (file for folder in folders or ["."] for file in (root / folder).rglob("*") if file.is_file())
        return [str(file.relative_to(root)) for file in files if person.encode() in _content(file)]

    return found
