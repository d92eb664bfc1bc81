from io import BytesIO

import httpx
import pandas as pd
import pytest

from nightmill.flows.engine.delivery import deliver_tables
from nightmill.lib.deliver.receipts import Receipts

FOLDER = {"to": "copy", "tables": ["user_segments", "recommendations"]}


def users(file):
    return pd.read_parquet(file)["user_id"].tolist()


def test_a_release_is_sent_once_unless_forced_or_rewritten(shop):
    config, copy = shop.config(FOLDER), shop.folder / "copy" / "user_segments.parquet"
    assert deliver_tables(config, "segment") == []
    shop.segments("ann", "bob")
    assert deliver_tables(config, "segment") == []
    assert list(copy.parent.iterdir()) == [copy]
    copy.unlink()
    assert deliver_tables(config, "segment") == []
    assert not copy.exists()
    deliver_tables(config, "segment", force=True)
    assert users(copy) == ["ann", "bob"]
    pd.DataFrame({"user_id": ["ann"]}).to_parquet(shop.workspace.releases("segment").folder(1).table("user_segments"))
    deliver_tables(config, "segment")
    assert users(copy) == ["ann"]


def test_a_rollback_is_delivered_after_a_send_that_died_before_its_receipt(shop, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    config = shop.config(FOLDER)
    shop.segments("ann")
    deliver_tables(config, "segment")
    shop.segments("bob")
    with monkeypatch.context() as patch:
        patch.setattr(Receipts, "add", die)
        with pytest.raises(KeyboardInterrupt):
            deliver_tables(config, "segment")
    shop.roll_back("segment", 1)
    deliver_tables(config, "segment")
    assert users(shop.folder / "copy" / "user_segments.parquet") == ["ann"]


def test_a_table_that_the_release_lacks_is_named_and_the_rest_is_sent(shop):
    shop.segments("ann")
    [problem] = deliver_tables(shop.config({"to": "copy", "tables": ["segment_moves", "segments"]}), "segment")
    assert "no table 'segment_moves'" in problem
    assert (shop.folder / "copy" / "segments.parquet").exists()


def test_s3_objects_are_replaced_and_no_draft_stays(shop, bucket):
    config = shop.config({"to": "s3://shop/lists/", "tables": ["user_segments"]})
    for user in ("ann", "bob"):
        shop.segments(user)
        assert deliver_tables(config, "segment") == []
        assert users(BytesIO(httpx.get(f"{bucket}/lists/user_segments.parquet", trust_env=False).content)) == [user]
    listing = httpx.get(bucket, trust_env=False).text
    assert "<Key>other</Key>" in listing
    assert "draft" not in listing
