"""A plug-in with one flow and one candidate source. Copy it beside your config, and add:

plugins: [example_plugin]
top_customers: {n: 50}
"""

from nightmill.plugin import CandidateSourceSpec, Factors, FlowSpec, Output, Result, RunContext, Section, SourceContext

PRICE_BANDS = 10


class TopCustomersSettings(Section):
    n: int = 100
    """How many customers to list."""


def top_customers(context: RunContext[TopCustomersSettings]) -> Result:
    """List the customers with the most events."""
    with context.connect() as db:
        top = db.execute(
            """
            select user_id, count(*) as events, max(time) as last_seen
            from events where user_id is not null
            group by user_id order by events desc, user_id limit ?
            """,
            [context.settings.n],
        ).df()
    top.to_parquet(context.draft.table("top_customers"), index=False)
    problems = () if len(top) else ("No event has a user_id.",)
    return Result(f"the top {len(top):,} customers", {"customers": len(top)}, problems=problems)


TOP_CUSTOMERS = FlowSpec(
    top_customers, TopCustomersSettings, tables=["events"], outputs={"top_customers": Output(key=("user_id",))}
)


def same_price(context: SourceContext) -> Factors | None:
    """Popular items in the price bands of the user's likes, as users × bands and bands × items."""
    # Imported here, because every command loads this module, and these libraries are slow to load.
    import pandas as pd
    from scipy import sparse

    history, rows = context.history, context.history.data.rows
    prices = pd.Series(rows.price).groupby(rows.item).median().loc[lambda price: price > 0]
    if prices.nunique() < 2:
        return None  # Without prices to tell items apart, the source is off.
    bands = ((prices.rank(method="min") - 1) * PRICE_BANDS // len(prices)).astype(int)
    in_band = sparse.csr_array(([1.0] * len(bands), (bands.index, bands)), shape=(history.items, PRICE_BANDS))
    likes = history.taste(half_life=4 * history.target.horizon)  # Users × items.
    return likes @ in_band, in_band.T * context.popular().overall


SAME_PRICE = CandidateSourceSpec("same_price", same_price, reason="priced like items that you chose before")
