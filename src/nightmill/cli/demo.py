"""`nightmill demo`: a night on a simulated shop and server fleet."""

import shlex
from importlib.resources import files
from pathlib import Path

from nightmill.cli.query import show_query
from nightmill.cli.run import run_now
from nightmill.cli.terminal import output, text
from nightmill.lib.errors import ConfigError
from nightmill.lib.progress import console
from nightmill.lib.simulate.fleet import simulate_fleet
from nightmill.lib.simulate.shop import simulate_shop

FIRST_LINE = "# nightmill's demo."

VIEWS = {
    "Segments": """
        select name, size, round(recency_days) as recency_days, round(frequency, 1) as orders, round(spend) as spend
        from segments
        order by spend desc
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


def play_demo(folder: Path) -> int:
    config = write_demo(folder)
    code = run_now(config, [], [], None, force=False, trial=False)
    if code:
        return code
    out = output()
    for title, sql in VIEWS.items():
        out.print(text(f"\n{title} (simulated data)", "bold"))
        show_query(config, sql, "table", raw=False)
    out.print(text(f"\nTo review the night in MLflow: nightmill up -c {shlex.quote(str(config))}"), soft_wrap=True)
    return 0


def write_demo(folder: Path) -> Path:
    """Write the exports and the config, and return the config's path. An earlier demo keeps its edits."""
    config, exports = folder / "nightmill.yaml", folder / "exports"
    if config.is_file() and config.read_bytes().startswith(FIRST_LINE.encode()):
        return config
    if folder.exists() and any(folder.iterdir()):
        raise ConfigError(f"{folder} holds other files. Give `nightmill demo` a new or empty folder.")
    console.print(text(f"Writing simulated exports to {exports}"), style="dim", soft_wrap=True)
    shop, fleet = simulate_shop(), simulate_fleet()
    exports.mkdir(parents=True)
    for name, rows in {
        "orders": shop.events,
        "ratings": shop.ratings,
        "users": shop.users,
        "items": shop.items,
    }.items():
        rows.to_csv(exports / f"{name}.csv", index=False)
    fleet.telemetry.to_parquet(exports / "telemetry.parquet", index=False)
    config.write_bytes(files("nightmill").joinpath("configs", "demo.yaml").read_bytes())
    return config
