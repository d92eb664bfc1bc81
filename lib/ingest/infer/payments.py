"""An input as payments: who paid how much and where, what else is known of it, and whether it was fraud."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nightmill.lib.ingest.formats.column_names import ITEM, KEY, NAMES_A_THING, named, words
from nightmill.lib.ingest.infer.guess import Guess, query_guess
from nightmill.lib.ingest.infer.inputs import Input, nested_inputs
from nightmill.lib.ingest.infer.links import Column, Link, columns_at
from nightmill.lib.ingest.infer.money import NO_REVENUE
from nightmill.lib.ingest.infer.order_lines import best_column, best_time, with_clock, without_guests
from nightmill.lib.ingest.infer.query_text import Formula, Select
from nightmill.lib.ingest.infer.roles import Match
from nightmill.lib.ingest.tables import why_not_kept

PAYMENT = "transaction|trans|tx|txn|payment|charge"
CIRCUMSTANCE = (
    r"(.+ )?(channel|terminal|mcc|category|currency|country|entry mode|use chip|device type|platform)( code| id| type)?"
    rf"|({PAYMENT}|card) (method|brand|network|type|present)|merchant (city|state)|device|method"
)
"""Further columns that are kept. Any other may be personal."""
DISPUTES = r"\b(charge ?back|dispute|fraud|label)s?\b"


def payment_guesses(inputs: Sequence[Input]) -> list[Guess]:
    """None where any input names products: those payments belong to a shop's orders."""
    names = [name for one in inputs for part in (one, *nested_inputs(one)) for name in part.columns]
    if (
        named("item_id", names)
        or named("quantity", names)
        or any(re.match(rf"({ITEM})\b", words(one)) for one in names)
    ):
        return []
    disputes = [one for one in inputs if re.search(DISPUTES, one.name)]
    found = [guess for one in inputs if one not in disputes and (guess := _payments(one, disputes))]
    return found or [guess for one in disputes if (guess := _payments(one, ()))]


def _payments(one: Input, disputes: Sequence[Input]) -> Guess | None:
    own = columns_at(one)
    money = [column for column in own if not re.search(f"{NO_REVENUE}|balance|limit", words(column.name))]
    found = {
        "user_id": best_column("user_id", "id", own) or best_column("payer", "id", own),
        "item_id": best_column("payee", "id", own),
        "time": best_time(own),
        "amount": best_column("paid", "number", money) or best_column("amount", "number", money),
        "country": best_column("country", "text", own),
        "type": best_column("type", "text", own),
        "event_id": next(
            (column for column in own if _names_payment(column.name) and one.uniqueness(column.name) == 1), None
        ),
        "label": best_column("fraud", "label", own),
    }
    values = {role: Formula.of(column) for role, column in found.items() if column}
    if found["event_id"] and not found["label"] and (label := _disputed(found["event_id"], disputes)):
        values["label"] = label
    if not ({"user_id", "time", "amount"} <= values.keys() and {"item_id", "label"} & values.keys()):
        return None
    values["user_id"], values["time"] = without_guests(values["user_id"]), with_clock(values["time"], own)
    values.setdefault("item_id", Formula("'payment'", ()))
    for column in own:
        # Under such a name, digits are codes and no quantity.
        name = words(column.name).replace(" ", "_").removesuffix("_id")
        name += "_id" * (column.values.numeric or bool(NAMES_A_THING.search(column.name)))
        free = column not in found.values() and name not in found and not why_not_kept("events", name)
        if free and re.fullmatch(CIRCUMSTANCE, words(column.name)) and column.values.distinct > 1:
            values[name] = Formula.of(column)
    guess = query_guess("events", Select(one, values))
    roles = {role: formula.shown for role, formula in values.items()}
    unused = [name for name in guess.unused if name not in roles.values()]
    note = "These are payments, which are checked for fraud. There is nothing to recommend."
    return replace(guess, match=Match("events", roles, guess.match.numbers), unused=unused, notes=[note], payments=True)


def _names_payment(name: str) -> bool:
    return bool(re.fullmatch(f"({PAYMENT}|event) ?({KEY})|id|uuid", words(name)))


def _disputed(payment: Column, disputes: Sequence[Input]) -> Formula | None:
    """The label from a file that names payments: its own, or else whether the payment is in it."""
    for other in disputes:
        for key in filter(_names_payment, other.columns):
            ids = other.columns[key].ids
            if len(payment.input.find(payment.name, ids)) > len(ids) / 2:
                route = (Link(payment.input, payment.name, other, key, 1),)
                label = best_column("fraud", "label", columns_at(payment.input, route))
                return Formula.of(label) if label else Formula("{0} is not null", (Column(other, key, route),))
    return None
