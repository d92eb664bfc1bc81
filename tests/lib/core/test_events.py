import pandas as pd
import pytest

from nightmill.lib.core.event_types import Kind, kinds_of
from nightmill.lib.core.events import lines_of

SPELLINGS = {
    Kind.PURCHASE: "purchase,Purchased, BUY ,order,order-placed,one_click_purchase",
    Kind.CANCELLATION: "cancelled,Canceled,order_cancelled,ORDERCANCELLED,purchase cancellation,voided",
    Kind.RETURNED: "returned,partially refunded,orderRefunded",
    Kind.RETURN: "return,Refund,chargeback,charge-back,credit note,purchase_return",
    Kind.CART: "Add To Cart,addtocart,addToBasket,wishlist,begin_checkout,checkout,add_payment_info",
    Kind.VIEW: "view,pageview,view_item,view cart,view_return_policy,Product Clicked,search",
    Kind.PASS: "remove_from_cart,cart-remove,impression,skip,dislike,payment_failed,refund rejected,"
    "unpaid,subscription_cancelled",
    Kind.REACTION: "like,share,review",
    Kind.OTHER: "renewal,play,shipped,Not Returned,non-refundable,click_and_collect,it's,購入",
}


def test_types_are_known_in_any_spelling():
    expected = {text: kind for kind, texts in SPELLINGS.items() for text in texts.split(",")}
    assert kinds_of(expected) == expected


def lines(columns, *rows):
    frame = pd.DataFrame(rows, columns=columns.split())
    defaults = {"user_id": "ann", "item_id": "tea", "time": pd.date_range("2024-01-01", periods=len(rows), tz="UTC")}
    return lines_of(frame.assign(**{name: value for name, value in defaults.items() if name not in frame}))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("purchase", 2, 10, None), ("purchase", 2, 10, 20)),
        (("purchase", 2, 10, 15), ("purchase", 2, 10, 15)),
        (("purchase", 2, None, 15), ("purchase", 2, 7.5, 15)),
        (("purchase", 1, -5, None), ("adjustment", 0, -5, -5)),
        (("renewal", None, 30, None), ("purchase", 1, 30, 30)),
        (("it's\0", 1, 0, None), ("other", 1, 0, 0)),
        (("it's a view\0", 1, 500, None), ("view", 1, 500, 0)),
        (("remove_from_cart", -1, 5, None), ("pass", 0, 5, 0)),
        *[(("refund", count, price, None), ("return", -2, price, -20)) for count in (2, -2) for price in (10, -10)],
        (("refund", 1, None, 20), ("return", -1, 20, -20)),
        ((None, -2, None, 20), ("return", -2, 10, -20)),
        ((None, -2, None, -20), ("return", -2, 10, -20)),
    ],
)
def test_a_lines_kind_units_price_and_amount(given, expected):
    found = lines("type quantity price amount", given)
    assert tuple(found[["kind", "units", "price", "amount"]].iloc[0]) == expected


def test_an_order_that_is_logged_at_each_step_brings_its_money_once():
    logged = [(step, "o1", 10) for step in ("paid", "purchase", "purchase", "Shipped", "order_delivered")]
    statuses = [("shipped", "o2", 20), ("delivered", "o3", 30), ("paid", "o4", 40), ("shipped", "o4", 40)]
    found = lines("type order_id price", *logged, *statuses, ("renewal", "o1", 5))
    assert found.amount.tolist() == [0, 10, 10, 0, 0, 20, 30, 40, 0, 5]


def test_a_refunded_order_takes_nothing_from_a_completed_one():
    assert lines("type order_id price", ("completed", "o1", 10), ("refunded", "o2", 10)).amount.tolist() == [10, 0]


def test_a_return_and_its_refund_take_the_money_back_once():
    rows = [("purchase", "o1", 10), ("return", "o1", 10), ("refund", "o1", -10), ("refund", "o0", 7)]
    assert lines("type order_id price", *rows).amount.sum() == -7


PAID = ("purchase", "o1", "tea", 1, 100)


@pytest.mark.parametrize(
    ("rows", "amounts"),
    [
        ([("cancelled", "o1", "tea", 1, 30)], [0]),
        ([PAID, ("cancelled", "o2", "tea", 1, 30)], [100, 0]),
        ([PAID, ("cancelled", "o1", "jam", 1, 30)], [100, 0]),
        ([PAID, ("cancelled", "o1", "tea", 1, 30)], [100, -30]),
        ([("cancelled", "o1", "tea", 1, 30), PAID], [-30, 100]),
        ([PAID, ("cancelled", "o1", "tea", 1, 100), ("refund", "o1", "tea", 1, 100)], [100, 0, -100]),
        ([PAID, ("cancelled", "o1", "tea", 1, 100), ("refunded", "o1", "tea", 1, 100)], [100, -50, -50]),
        ([PAID, ("cancelled", "C7", "tea", -1, 30)], [100, -30]),
        ([PAID, ("cancelled", None, "tea", 1, 130)], [100, -100]),
        ([PAID, ("cancelled", None, "jam", 1, 30)], [100, 0]),
        ([("cancelled", None, "tea", 1, 30), PAID], [0, 100]),
        ([("view", None, "tea", 1, 30), ("cancelled", None, "tea", 1, 30)], [0, 0]),
        ([PAID, ("cancelled", "o2", "tea", 1, 100), ("refunded", "r1", "tea", 1, 20)], [100, 0, -20]),
        ([PAID, ("refunded", "o2", "jam", 1, 30)], [100, 0]),
        ([PAID, ("refund", "r1", "postage", 1, 5), (None, "C7", "jam", -1, 30)], [100, -5, -30]),
    ],
)
@pytest.mark.parametrize("user", ["ann", None])
def test_a_status_takes_back_no_more_than_was_paid(rows, amounts, user):
    others = [("bob", "purchase", "o9", item, 1, 500) for item in ("tea", "jam")]
    found = lines("user_id type order_id item_id quantity price", *others, *((user, *row) for row in rows))
    assert found.amount.tolist() == [500, 500, *amounts]


def test_without_prices_an_unpaid_order_takes_back_no_units():
    found = lines("type order_id", ("shipped", "o1"), ("cancelled", "o2"), ("shipped", "o3"), ("cancelled", "o3"))
    assert found.units.tolist() == [1, 0, 1, -1]
    assert found.amount.isna().all()
