"""Whether an order line's money has had its discount, and how to take the discount off."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from nightmill.lib.ingest.formats.column_names import words
from nightmill.lib.ingest.infer.line_columns import Lines, Money, belongs_to_order, close, numeric_columns, rows_by
from nightmill.lib.ingest.infer.links import Column
from nightmill.lib.ingest.infer.query_text import Formula
from nightmill.lib.ingest.infer.sample import MOST


def is_gross(total: Column, units: np.ndarray, lines: Lines) -> bool:
    """By its name, or because an item's discounted lines cost as much a piece as its others."""
    alike = []
    for discount in _discounts(lines.own)[:1]:
        reduced, each = (
            np.nan_to_num(discount.values.numbers) != 0,
            total.values.numbers / np.where(units, units, np.nan),
        )
        pairs = (pair for group in rows_by(lines.item_ids) for pair in pairwise(group))
        alike = [close(each[a], each[b]) for a, b in pairs if reduced[a] != reduced[b]]
    return bool(re.search(r"\b(gross|sub ?total)\b", words(total.name)) or (len(alike) >= 3 and np.mean(alike) >= MOST))


def apply_discount(lines: Lines, gross: Sequence[Column], full: np.ndarray | None, money: Money) -> None:
    """`gross` are the factors of a line's money before the discount, and `full` is that money."""
    given = _discounts([*lines.own, *lines.header])
    if not given or re.search(r"\b(net|discounted|final)\b", words(gross[0].name)):
        return
    discount = min(given, key=lambda one: (bool(one.route), not re.search("amount|value|total", words(one.name))))
    kind, sure = _discount_kind(discount, None if discount.route else full)
    size, order = f"{{{len(gross)}}}", f"over (partition by {{{len(gross) + 1}}})"
    size = f"abs({size})" if np.nanmin(discount.values.numbers) < 0 else size
    factors, columns = " * ".join(f"{{{place}}}" for place in range(len(gross))), (*gross, discount)
    if kind != "money":
        amount = f"{factors} * (1 - coalesce({size}, 0){' / 100' * (kind == 'a percentage')})"
    elif not (discount.route or belongs_to_order(discount.values, lines.order_ids)):
        sign = f"sign({factors}) * " if full is not None and np.nanmin(full) < 0 else ""
        each = " * {1}" if len(gross) > 1 and re.search(r"\b(unit|each)\b", words(discount.name)) else ""
        amount = f"{factors} - {sign}coalesce({size}, 0){each}"
        for other in _further_discounts(discount, given, lines, money):
            amount, columns = f"{amount} - {sign}coalesce(abs({{{len(columns)}}}), 0)", (*columns, other)
    elif lines.order:
        amount = f"{factors} * (1 - coalesce(max({size}) {order} / nullif(sum({factors}) {order}, 0), 0))"
        kind, columns = "money, shared among the order's lines", (*columns, lines.order)
    else:
        money.doubts.append(f"{discount.shown} is the whole order's, and is not taken off its lines")
        return
    money.values["amount"] = Formula(amount, columns)
    money.values.pop("price", None)
    if sure:
        money.notes.append(f"{discount.shown} is taken off as {kind}.")
    else:
        money.doubts.append(f"{discount.shown} is taken off as {kind}, but its values fit percentages and money alike")


def _further_discounts(first: Column, given: Sequence[Column], lines: Lines, money: Money) -> Iterator[Column]:
    """A percentage or a sum of the `first` is on the same lines as it is, and a coupon is on others."""
    for other in given:
        differently = (np.nan_to_num(other.values.numbers) != 0).tolist() != (
            np.nan_to_num(first.values.numbers) != 0
        ).tolist()
        if other.route or not differently or belongs_to_order(other.values, lines.order_ids):
            continue
        if _discount_kind(other, None) == ("money", True) and "total" not in words(first.name + " " + other.name):
            money.notes.append(f"{other.name} is taken off as money too.")
            yield other


def _discount_kind(discount: Column, full: np.ndarray | None) -> tuple[str, bool]:
    """What the discount is, and whether that is sure."""
    values, name = discount.values, words(discount.name)
    sizes = np.abs(np.nan_to_num(values.numbers))
    if values.share("%"):
        return "a percentage", True
    if re.search("amount|value|total", name) or values.share(r"[^\d\s.,()+−-]") or sizes.max() > 100:
        return "money", True
    if sizes.max() <= 1:
        return "a fraction", True
    if re.search("pct|percent|rate|%", name + discount.name) or (
        full is not None and (sizes > np.abs(full) + 0.01).any()
    ):
        return "a percentage", True
    return ("money", True) if (sizes % 0.5).any() else ("a percentage", False)


def _discounts(columns: Sequence[Column]) -> list[Column]:
    """Those on the goods. A column such as `base_discount_amount` repeats another."""
    given = [
        one
        for one in numeric_columns("discount", columns)
        if not re.search(r"\b(base|ship(ping)?|tax)\b", words(one.name))
    ]
    return [one for one in given if not one.values.binary and np.nansum(np.abs(one.values.numbers))]
