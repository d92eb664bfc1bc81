"""Payments, in the layouts that they are exported in."""

import numpy as np
import pandas as pd
import pytest
import yaml

from nightmill.lib.ingest.infer.config_text import config_text
from nightmill.lib.ingest.infer.proposal import propose

N = np.arange(120)
PAYMENTS = pd.DataFrame(
    {
        "id": N + 1000,
        "time": (pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(N * 5, "h")).astype(str),
        "card": N % 12 + 1,
        "place": N % 17 + 1,
        "shop": [f"Shop {n % 17}" for n in N],
        "money": N + 0.5,
        "fraud": (N % 20 == 3).astype(int),
        "channel": np.where(N % 3, "chip", "web"),
        "mcc": 5411 + N % 4,
        "name": [f"Ann {n % 12}" for n in N],
    }
)


def table(columns, rows=PAYMENTS):
    return pd.DataFrame({name: rows[own] for name, own in (pair.split("=") for pair in columns.split())})


LAYOUTS = {
    "terminals": (
        {
            "a.csv": table(
                "TRANSACTION_ID=id TX_DATETIME=time CUSTOMER_ID=card TERMINAL_ID=place TX_AMOUNT=money TX_FRAUD=fraud"
            )
        },
        set(),
    ),
    "merchants": (
        {
            "a.csv": table(
                "trans_date_trans_time=time cc_num=card merchant=shop amt=money "
                "first=name trans_num=id is_fraud=fraud MCC=mcc channel=channel terminal_id=place"
            )
        },
        {"mcc_id", "channel", "terminal_id"},
    ),
    "no place": (
        {"a.csv": table("id=id Created=time Customer=card Amount=money Disputed=fraud Channel=channel")},
        {"channel"},
    ),
    "chargebacks": (
        {
            "payments.csv": table(
                "payment_id=id time=time account_id=card merchant_id=place amount=money channel=channel"
            ),
            "chargebacks.csv": table("payment_id=id opened=time", PAYMENTS[PAYMENTS.fraud == 1]),
        },
        {"channel"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_payments_are_checked_for_fraud_and_nothing_is_recommended(inbox, layout):
    files, further = LAYOUTS[layout]
    inbox.put({name: rows.to_csv(index=False) for name, rows in files.items()})
    config = yaml.safe_load(config_text(propose([str(inbox.folder / "in")], inbox.folder), inbox.folder))
    assert (config["detect"], config.keys() & {"recommend", "value"}) == ({"payments": {"table": "events"}}, set())
    assert not inbox.ingest_sources({}, config["sources"]).refused
    totals = "select count(distinct event_id), count(distinct user_id), sum(amount), sum(label) from events"
    assert inbox.rows(totals) == [(120, 12, PAYMENTS.money.sum(), 6)]
    texts = {name for name, kind, *_ in inbox.rows("describe events") if kind == "VARCHAR"}
    assert texts - {"user_id", "item_id", "event_id"} == further
    assert not inbox.holding("Ann 3")
