"""Which columns say what an order line is worth: a unit price or a line total, and a discount."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from nightmill.lib.ingest.formats.column_names import name_rank, words
from nightmill.lib.ingest.infer.links import Column
from nightmill.lib.ingest.infer.query_text import Formula
from nightmill.lib.ingest.infer.sample import MOST, Values

NO_REVENUE = (
    r"\b(cost|cogs|buy|wholesale|profit|margin|freight|shipping|fees?|tips?|discounts?|disc|refund(ed)?|cancell?ed"
    r"|weight|qty|quantity|items|units|points?|id|key|number|rank|compare)\b|(?<!excl )(?<!incl )\b(tax(es)?|vat)\b"
)
OF_THE_ORDER = r"\b(order|invoice|basket|cart|receipt|grand)\b(?!.*\b(line|item)\b)"
UNITS_BACK = r"(qty|quantity) (refunded|returned)|(refund|return)(ed)? (qty|quantity)"
SECOND_CHOICE = r"\b(list|original|regular|base|retail|incl)\b"


@dataclass(frozen=True)
class Lines:
    """The columns that order lines can reach."""

    own: Sequence[Column]
    header: Sequence[Column]
    catalogue: Sequence[Column]
    order: Column | None
    item_ids: Values
    order_ids: Values | None
    """Like `item_ids`, in line with the values of `own`."""


@dataclass
class Money:
    values: dict[str, Formula] = field(default_factory=dict)
    """For `quantity`, `price` and `amount`."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def line_money(lines: Lines) -> Money:
    money, own = Money(), lines.own
    quantity = next(iter(_numbers("quantity", own)), None)
    units = quantity.values.numbers if quantity else np.ones(len(own[0].values.cells))
    price, total = _price_and_total(lines, units, money)
    if not price and not total and quantity and (price := next(iter(_revenue("price", lines.catalogue)), None)):
        money.notes.append(f"The lines have no price, so {price.shown} stands in for it.")
    found = {"quantity": quantity, "price": price, "amount": total}
    money.values = {role: Formula.of(column) for role, column in found.items() if column}
    full = price.values.numbers * units if price and not price.route else None
    if total and full is not None and not _mostly(_close(total.values.numbers, full), full):
        _check_total(total, full, money)
    elif total and full is None and not _is_gross(total, units, lines):
        money.notes.append(f"{total.name} is taken as the whole line's money, after any discount.")
    elif gross := [total] if total else [price, *filter(None, [quantity])] if price else []:
        _apply_discount(lines, gross, total.values.numbers if total else full, money)
    _in_whole_units(money)
    if quantity:
        _less_refunded_units(own, quantity, money)
    return money


def _is_gross(total: Column, units: np.ndarray, lines: Lines) -> bool:
    """By its name, or because an item's discounted lines cost as much a piece as its others."""
    alike = []
    for discount in _discounts(lines.own)[:1]:
        reduced, each = (
            np.nan_to_num(discount.values.numbers) != 0,
            total.values.numbers / np.where(units, units, np.nan),
        )
        pairs = (pair for group in _rows_by(lines.item_ids) for pair in pairwise(group))
        alike = [_close(each[a], each[b]) for a, b in pairs if reduced[a] != reduced[b]]
    return bool(re.search(r"\b(gross|sub ?total)\b", words(total.name)) or (len(alike) >= 3 and np.mean(alike) >= MOST))


def _in_whole_units(money: Money) -> None:
    for role, formula in money.values.items():
        if role != "quantity" and re.search(r"\b(cents|pence|minor)\b", words(formula.columns[0].name)):
            money.values[role] = formula.inside("{} / 100" if formula.bare else "({}) / 100")


def _less_refunded_units(columns: Sequence[Column], quantity: Column, money: Money) -> None:
    back = (one for one in columns if re.fullmatch(UNITS_BACK, words(one.name)) and np.nansum(one.values.numbers))
    if not (refunded := next(back, None)):
        return
    money.values["quantity"] = Formula("{0} - coalesce(abs({1}), 0)", (quantity, refunded))
    if amount := money.values.get("amount"):
        units, gone = (f"{{{len(amount.columns) + place}}}" for place in range(2))
        kept = f"({amount.template}) * (1 - coalesce(abs({gone}) / nullif({units}, 0), 0))"
        money.values["amount"] = Formula(kept, (*amount.columns, quantity, refunded))
    money.notes.append(f"{refunded.name} is taken off the quantity.")


def _discounts(columns: Sequence[Column]) -> list[Column]:
    """Those on the goods. A column such as `base_discount_amount` repeats another."""
    given = [
        one for one in _numbers("discount", columns) if not re.search(r"\b(base|ship(ping)?|tax)\b", words(one.name))
    ]
    return [one for one in given if not one.values.binary and np.nansum(np.abs(one.values.numbers))]


def _numbers(role: str, columns: Sequence[Column]) -> list[Column]:
    found = [column for column in columns if name_rank(role, column.name) < math.inf and column.values.numeric]
    return sorted(found, key=lambda one: (bool(re.search(SECOND_CHOICE, words(one.name))), name_rank(role, one.name)))


def _revenue(role: str, columns: Sequence[Column]) -> list[Column]:
    spelled = {column: re.sub(r".*after discounts?", "", words(column.name)) for column in _numbers(role, columns)}
    return [column for column, name in spelled.items() if not re.search(NO_REVENUE, name)]


def _price_and_total(lines: Lines, units: np.ndarray, money: Money) -> tuple[Column | None, Column | None]:
    """A name decides only where the values do not."""
    prices, totals = list[Column](), list[Column]()
    named_totals = _revenue("amount", lines.own)
    for column in dict.fromkeys([*named_totals, *_revenue("price", lines.own)]):
        if column in named_totals and _belongs_to_order(column.values, lines.order_ids):
            continue
        scales = _scales(column.values.numbers, units, lines.item_ids)
        if scales is None and re.search(OF_THE_ORDER, words(column.name)):
            money.doubts.append(f"{column.name} may be the whole order's money, and not one line's")
        (totals if (column in named_totals if scales is None else scales) else prices).append(column)
    prices.sort(key=named_totals.__contains__)
    if prices and len(totals) > 1:
        full = prices[0].values.numbers * units
        totals.sort(key=lambda total: not _mostly(np.abs(total.values.numbers) <= np.abs(full) + 0.011, full))
    if not prices and not totals and named_totals:
        money.doubts.append(f"{named_totals[0].name} is the whole order's money, and no column has a line's")
    return next(iter(prices), None), next(iter(totals), None)


def _rows_by(ids: Values | None) -> list[list[int]]:
    rows = defaultdict(list)
    for row, cell in enumerate(ids.cells if ids else ()):
        rows[cell].append(row)
    return [group for cell, group in rows.items() if cell and len(group) > 1]


def _belongs_to_order(values: Values, order: Values | None) -> bool:
    """Whether the lines of an order repeat one value or have it only once, while other orders have others."""
    groups = [group for group in _rows_by(order) if any(np.nan_to_num(values.numbers[group]))]
    same = [len({values.cells[row] for row in group} - {""}) == 1 for group in groups]
    return len(same) >= 2 and sum(same) >= 0.95 * len(same) and len({values.cells[group[0]] for group in groups}) > 1


def _scales(numbers: np.ndarray, units: np.ndarray, item: Values | None) -> bool | None:
    """Whether an item's value follows its quantity or stays the same. None if the sample does not show it."""
    usable = (numbers > 0) & (units > 0)
    pairs = [pair for group in _rows_by(item) for pair in pairwise(row for row in group if usable[row])]
    steps = np.log([(numbers[a] / numbers[b], units[a] / units[b]) for a, b in pairs if units[a] != units[b]])
    if len(steps) < 3:
        return None
    change, more = steps.T
    following = np.mean(np.abs(change - more) < np.abs(change))
    return True if following >= MOST else False if following <= 0.1 else None


def _close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(np.abs(one), np.abs(other), rtol=0.002, atol=0.011))


def _mostly(holds: np.ndarray, numbers: np.ndarray) -> bool:
    """Of the rows that have a number, all but a stray few."""
    return bool(holds.sum() >= 0.99 * np.isfinite(numbers).sum())


def _check_total(total: Column, full: np.ndarray, money: Money) -> None:
    """A total below price times quantity has had its discount. One above it has tax or shipping."""
    known = np.isfinite(total.values.numbers) & (np.abs(full) > 0)
    ratios = np.abs(total.values.numbers[known] / full[known])
    money.notes.append(f"{total.name} is taken as the whole line's money, after any discount.")
    if len(ratios) and np.mean((ratios > 1.35) | (ratios < 0.1)) > 1 - MOST:
        money.doubts.append(f"{total.name} is taken as the line's money, but is far from its price times its quantity")


def _apply_discount(lines: Lines, gross: Sequence[Column], full: np.ndarray | None, money: Money) -> None:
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
    elif not (discount.route or _belongs_to_order(discount.values, lines.order_ids)):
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
        if other.route or not differently or _belongs_to_order(other.values, lines.order_ids):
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
