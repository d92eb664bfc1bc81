"""A plug-in with one flow and one candidate source. Copy it beside your config, and add:

plugins: [example_plugin]
top_customers: {n: 50}
"""

from nightmill.plugin import FlowSpec, Output, Result, RunContext, Section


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
