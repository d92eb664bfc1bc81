"""`nightmill demo`: a night on a simulated shop and server fleet."""

import shlex
from datetime import timedelta
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from nightmill.cli.query import show_query
from nightmill.cli.run import prefect_session, run_and_summarise
from nightmill.cli.terminal import output, text
from nightmill.flows.engine.context import RunOptions
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.progress import console
from nightmill.lib.simulate.clock import END
from nightmill.lib.simulate.fleet import simulate_fleet
from nightmill.lib.simulate.shop import simulate_shop

MOST_NIGHTS = 7
FIRST_LINE = "# nightmill's demo."

VIEWS = {
    "Segments": """
        select name, size, round(recency_days) as recency_days, round(frequency, 1) as orders, round(spend) as spend
        from segments
        order by spend desc
    """,
    "Most worth winning back": """
        select user_id, round(spend_at_stake) as spend_at_stake, round(buy_probability, 2) as buy_probability, reason
        from customer_value
        where at_risk
        order by spend_at_stake desc
        limit 3
    """,
    "The strongest incidents": """
        select detector, entity, strftime(start, '%Y-%m-%d %H:%M') as start, reason
        from incidents
        qualify row_number() over (partition by detector order by peak_score desc) <= 2
        order by detector, peak_score desc
    """,
    "One customer's list": """
        select user_id, rank, title, reason
        from recommendations join items using (item_id)
        where user_id = (select min(user_id) from recommendations) and rank <= 5
        order by rank
    """,
}


def play_demo(folder: Path, nights: int = 1) -> int:
    if not 1 <= nights <= MOST_NIGHTS:
        raise ConfigError(f"--nights takes 1 to {MOST_NIGHTS}, not {nights}.")
    config = write_config(folder)
    with prefect_session(project := load_project(config)):
        for days_left in reversed(range(nights)):
            write_exports(folder, days_left)
            if code := run_and_summarise(project, [], RunOptions(str(config.absolute()))):
                return code
    out = output()
    for title, sql in VIEWS.items():
        out.print(text(f"\n{title} (simulated data)", "bold"))
        show_query(config, sql, "table", raw=False)
    out.print(text(f"\nTo review the night in MLflow: nightmill up -c {shlex.quote(str(config))}"), soft_wrap=True)
    return 0


def write_config(folder: Path) -> Path:
    """An earlier demo keeps its edits."""
    config = folder / "nightmill.yaml"
    if config.is_file() and config.read_bytes().startswith(FIRST_LINE.encode()):
        return config
    if folder.exists() and any(folder.iterdir()):
        raise ConfigError(f"{folder} holds other files. Give `nightmill demo` a new or empty folder.")
    (folder / "exports").mkdir(parents=True)
    demo = files("nightmill").joinpath("configs", "demo.yaml").read_bytes()
    config.write_bytes(demo if find_spec("Box2D") else demo.replace(b"LunarLander-v3", b"CartPole-v1"))
    return config


def write_exports(folder: Path, days_left: int) -> None:
    """The logs as they stood that many days before the simulation's end."""
    exports, moment = folder / "exports", END - timedelta(days=days_left)
    console.print(text(f"Writing simulated exports up to {moment:%Y-%m-%d} to {exports}"), style="dim", soft_wrap=True)
    shop, telemetry = simulate_shop(), simulate_fleet().telemetry
    tables = {"orders": shop.events, "ratings": shop.ratings, "users": shop.users, "items": shop.items}
    for name, rows in tables.items():
        (rows[rows.time < moment] if "time" in rows else rows).to_csv(exports / f"{name}.csv", index=False)
    telemetry[telemetry.time < moment].to_parquet(exports / "telemetry.parquet", index=False)
