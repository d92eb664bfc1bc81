"""What a row of `events` means: its kind, the units and the money that it moves, and whether it is a guest's."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import GOES_BACK, LOOKS, MONEYLESS, Kind, is_step, kinds_in
from nightmill.lib.core.sql import one_of

if TYPE_CHECKING:
    import pandas as pd

LINES = "_events._lines"
"""The view of `events` that has every column of `OPTIONAL`, and also:

- `kind`, a `Kind` from the line's type and numbers. Whatever brings money is a purchase.
- `units`, which are negative where they go back.
"""
OPTIONAL = {"type": "varchar", "order_id": "varchar", "quantity": "double", "price": "double", "amount": "double"}
IS_GUEST = "(user_id is null)"
LOCAL_DAY = "if($zone = 'UTC', make_timestamp(epoch_us(time)), timezone($zone, time))::date"
"""`timezone` is slow, even for UTC."""
ORDER = f"if(order_id is null, hash({LOCAL_DAY}), hash(order_id))"
"""What tells a user's orders apart. Without an id, a day's lines are one order."""

# Of the typed events, only the most committed kind in the log counts: purchases, else plays and the like, else looks.
# Rows after `until` are left out. One that is dated after `now` counts, but its date does not.
# Each `exists` stops at its first row, and no row is held.
COUNTED = f"""
with known as not materialized (
    select user_id, item_id, time, order_id, amount, units, type, case
        when type is null or kind in {one_of([*GOES_BACK, Kind.ADJUSTMENT])} then null
        when kind = '{Kind.PURCHASE}' then 2
        when kind in {one_of(LOOKS)} then 0
        else 1
    end as commitment
    from {LINES}
    where not {IS_GUEST} and coalesce(time <= $until::timestamptz, true)
), bar as (
    select case
        when exists (from known where type is not null and commitment = 2) then 2
        when exists (from known where commitment > 0 or (type is null and units > 0)) then 1
    end as bar
), lines as not materialized (
    select * replace (if(commitment < (from bar), 0, units) as units) from known
)
"""


def define_events(db: sql.Connection, stored: str) -> None:
    """Make the views `events` and `LINES` from a query for the rows as the exports gave them."""
    columns = db.sql(stored).columns
    kinds = kinds_in(db, stored) if "type" in columns else {}
    lines = _lines(stored, columns, kinds)
    several = sum(kind == Kind.RETURN for kind in kinds.values()) > 1
    if several or {Kind.CANCELLATION, Kind.RETURNED} & set(kinds.values()):
        statuses = Kind.PURCHASE not in kinds.values() and any(map(is_step, kinds))
        lines = _within_what_was_paid(lines, statuses, several)
    db.execute(f"create schema _events; create view {LINES} as {lines}")
    shown = dict.fromkeys([*columns, "price", "amount"] if {"price", "amount"} & set(columns) else columns)
    db.execute(f"create view events as select {sql.names(shown)} from {LINES}")


def define_given_events(db: sql.Connection, events: "pd.DataFrame") -> None:
    """`define_events` for a frame that a model is given. Each row keeps its `place`."""
    kinds = {"user_id": "varchar", "item_id": "varchar", **OPTIONAL}
    given = {name: kind for name, kind in kinds.items() if name in events}
    db.register("given", events[[*given, "time"]].assign(place=range(len(events))))
    casts = ", ".join(f"{name}::{kind} as {name}" for name, kind in given.items())
    define_events(db, f"select * replace ({casts}) from given")


def lines_of(events: "pd.DataFrame") -> "pd.DataFrame":
    """A frame of events with the `kind`, `units`, `price` and `amount` that `LINES` would give it."""
    with sql.connect() as db:
        define_given_events(db, events)
        found = db.sql(f"select kind, units, price, amount from {LINES} order by place").to_arrow_table().to_pandas()
    return events.assign(**found.set_axis(events.index))


def _lines(stored: str, columns: Collection[str], kinds: dict[str, Kind]) -> str:
    lacking = "".join(f", null::{kind} as {name}" for name, kind in OPTIONAL.items() if name not in columns)
    cases = " ".join(
        f"when type in {one_of(text for text in kinds if kinds[text] == kind)} then '{kind}'"
        for kind in sorted(set(kinds.values()) - {Kind.OTHER})
    )
    said = f"case {cases} else '{Kind.OTHER}' end" if cases else f"'{Kind.OTHER}'"
    stored = f"select *{lacking} from ({stored})"
    if repeats := _repeated_steps(stored, kinds):
        said = f"if(hash(user_id, order_id, item_id, type) in ({repeats}), '{Kind.PASS}', {said})"
    return f"""
        select * exclude (_said, _count, _money, _back) replace (
                case
                    when _said in {one_of(MONEYLESS)} then if(_money is null, null, 0)
                    when _back then 0 - abs(_money)
                    else _money
                end as amount,
                coalesce(price, if(_count < 0, -abs(amount), amount) / nullif(_count, 0)) as price
            ),
            case
                when _said in {one_of(MONEYLESS + GOES_BACK)} then _said
                when _back then '{Kind.RETURN}'
                when _money < 0 or _count = 0 then '{Kind.ADJUSTMENT}'
                when _money > 0 or (type is null and coalesce(quantity, _money) is not null) then '{Kind.PURCHASE}'
                else _said
            end as kind,
            case
                when _said in {one_of(MONEYLESS)} then greatest(_count, 0)
                when _back then 0 - abs(_count)
                when _money < 0 then 0
                else _count
            end as units,
            least(_count, _money) < 0 as _written_negative
        from (
            select *, _said in {one_of(GOES_BACK)} or _count < 0 as _back
            from (
                select *, {said} as _said, coalesce(quantity, 1) as _count,
                    coalesce(amount, coalesce(quantity, 1) * price) as _money
                from ({stored})
            )
        )
    """


def _repeated_steps(rows: str, kinds: dict[str, Kind]) -> str | None:
    """A log may repeat an order's line at each step: `purchase`, `paid`, `shipped`. Only the first brings money.

    This is a query for a hash of the later ones, where the log can have any.
    """
    steps = [text for text, kind in kinds.items() if kind == Kind.OTHER and is_step(text)]
    stages = [*steps, *(text for text, kind in kinds.items() if kind == Kind.PURCHASE)]
    if not steps or len(stages) < 2:
        return None
    return f"""
        select hash(user_id, order_id, item_id, step) from (
            select user_id, order_id, item_id, arg_min(type, (type in {one_of(steps)}, time, type)) as first
            from ({rows}) where type in {one_of(stages)} group by all having min(type) <> max(type)
        ), (select unnest([{one_of(steps)[1:-1]}]) as step)
        where step <> first and (order_id is not null or first not in {one_of(steps)})
    """


def _within_what_was_paid(lines: str, statuses: bool, several: bool) -> str:
    """Where `type` is an order's status, a cancelled order is one row, and there is no payment for it to take back.

    So such a *claim* takes back no more than its customer paid for its item: on the same order, where the item was
    paid there or the claim is a plain cancellation of that order, and otherwise up to the claim's time. A credit note
    has an order id of its own, but its numbers are negative. Where the log's sales have `statuses` such as `completed`,
    `refunded` is one too. Where it has `several` types of return, a `return` and its `refund` are claims as well.
    """
    status = "(order_id is not null and not _written_negative)"
    twice = f"""hash(user_id, order_id, item_id) in (
        select hash(user_id, order_id, item_id) as line from lines
        where order_id is not null and kind = '{Kind.RETURN}' group by line having min(type) <> max(type)
    )"""
    told_twice = f" or (kind = '{Kind.RETURN}' and {twice})" if several else ""
    claim = f"(kind = '{Kind.CANCELLATION}' or (kind = '{Kind.RETURNED}' and {status}){told_twice})"
    concerned = f"""
        select *, {claim} as _claim, max(time) filter ({claim}) over (partition by user_id, item_id) as _claimed,
            order_id is not null and (
                bool_or(units > 0) over (partition by user_id, item_id, order_id)
                or ((kind = '{Kind.CANCELLATION}' or {statuses}) and {status})
            ) as _on_order
        from lines
        where kind not in {one_of(MONEYLESS)}
            and hash(user_id, item_id) in (select hash(user_id, item_id) from lines where {claim})
    """
    on_order = _capped(concerned, "_claim and _on_order", "not _claim", "user_id, item_id, order_id")
    balance = "(not _claim or _on_order) and (time <= _claimed or units < 0)"
    on_item = _capped(on_order, "_claim and not _on_order", balance, "user_id, item_id")
    return f"""
        with lines as not materialized ({lines})
        from lines where not {claim}
        union all select * exclude (_claim, _claimed, _on_order) from ({on_item}) where _claim
    """


def _capped(rows: str, claims: str, balance: str, scope: str) -> str:
    """Scale down the `claims` of each `scope` until they take no more than the sum of the rows of its `balance`."""

    def scaled(column: str) -> str:
        paid, asked = (f"sum({column}) filter ({which}) over scope" for which in (balance, claims))
        share = f"greatest(coalesce({paid} / nullif(-{asked}, 0), 0), 0)"
        # Rounding hides the order in which threads happened to add.
        return f"if({claims}, 0 - round(abs({column}) * least({share}, 1), 8), {column}) as {column}"

    return f"""
        select * replace ({scaled("amount")}, {scaled("units")})
        from ({rows}) window scope as (partition by {scope})
    """
