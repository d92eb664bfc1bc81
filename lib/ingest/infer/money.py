"""Which columns say what an order line is worth: a unit price or a line total."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nightmill.lib.ingest.formats.column_names import words
from nightmill.lib.ingest.infer.discounts import apply_discount, is_gross
from nightmill.lib.ingest.infer.line_columns import Lines, Money, belongs_to_order, close, numeric_columns, rows_by
from nightmill.lib.ingest.infer.links import Column
from nightmill.lib.ingest.infer.query_text import Formula
from nightmill.lib.ingest.infer.sample import MOST, Values

NO_REVENUE = (
    r"\b(cost|cogs|buy|wholesale|profit|margin|freight|shipping|fees?|tips?|discounts?|disc|refund(ed)?|cancell?ed"
    r"|weight|qty|quantity|items|units|points?|id|key|number|rank|compare)\b|(?<!excl )(?<!incl )\b(tax(es)?|vat)\b"
)
OF_THE_ORDER = r"\b(order|invoice|basket|cart|receipt|grand)\b(?!.*\b(line|item)\b)"
UNITS_BACK = r"(qty|quantity) (refunded|returned)|(refund|return)(ed)? (qty|quantity)"


def line_money(lines: Lines) -> Money:
    money, own = Money(), lines.own
    quantity = next(iter(numeric_columns("quantity", own)), None)
    units = quantity.values.numbers if quantity else np.ones(len(own[0].values.cells))
    price, total = _price_and_total(lines, units, money)
    if not price and not total and quantity and (price := next(iter(_revenue("price", lines.catalogue)), None)):
        money.notes.append(f"The lines have no price, so {price.shown} stands in for it.")
    found = {"quantity": quantity, "price": price, "amount": total}
    money.values = {role: Formula.of(column) for role, column in found.items() if column}
    full = price.values.numbers * units if price and not price.route else None
    if total and full is not None and not _mostly(close(total.values.numbers, full), full):
        _check_total(total, full, money)
    elif total and full is None and not is_gross(total, units, lines):
        money.notes.append(f"{total.name} is taken as the whole line's money, after any discount.")
    elif gross := [total] if total else [price, *filter(None, [quantity])] if price else []:
        apply_discount(lines, gross, total.values.numbers if total else full, money)
    _in_whole_units(money)
    if quantity:
        _less_refunded_units(own, quantity, money)
    return money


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


def _revenue(role: str, columns: Sequence[Column]) -> list[Column]:
    spelled = {
        column: re.sub(r".*after discounts?", "", words(column.name)) for column in numeric_columns(role, columns)
    }
    return [column for column, name in spelled.items() if not re.search(NO_REVENUE, name)]


def _price_and_total(lines: Lines, units: np.ndarray, money: Money) -> tuple[Column | None, Column | None]:
    """A name decides only where the values do not."""
    prices, totals = list[Column](), list[Column]()
    named_totals = _revenue("amount", lines.own)
    for column in dict.fromkeys([*named_totals, *_revenue("price", lines.own)]):
        if column in named_totals and belongs_to_order(column.values, lines.order_ids):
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


def _scales(numbers: np.ndarray, units: np.ndarray, item: Values | None) -> bool | None:
    """Whether an item's value follows its quantity or stays the same. None if the sample does not show it."""
    usable = (numbers > 0) & (units > 0)
    pairs = [pair for group in rows_by(item) for pair in pairwise(row for row in group if usable[row])]
    steps = np.log([(numbers[a] / numbers[b], units[a] / units[b]) for a, b in pairs if units[a] != units[b]])
    if len(steps) < 3:
        return None
    change, more = steps.T
    following = np.mean(np.abs(change - more) < np.abs(change))
    return True if following >= MOST else False if following <= 0.1 else None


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
