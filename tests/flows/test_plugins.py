"""A plug-in's flow and destination are treated like the built-in ones."""

import json
import os
import subprocess
import sys
from importlib.resources import files

import pyarrow as pa
import pytest

from nightmill import flows
from nightmill.cli.app import main
from nightmill.flows.engine.release import rollback
from nightmill.flows.engine.report import write_report
from nightmill.flows.engine.schedules import deployments
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.lake_writer import append_rows
from nightmill.lib.store.workspace import Addresses

REFERRALS = """
import json
import pandas as pd
from prefect import task
from nightmill.plugin import DestinationSpec, FlowSpec, Output, Result, UserColumn, View

@task
def pair(context):
    users = pd.read_parquet(context.upstream.table("top_customers")).user_id
    pd.DataFrame({"referrer": users}).to_parquet(context.draft.table("referrals"))
    (context.draft.model / "users.json").write_text(json.dumps(list(users)))

def referrals(context):
    pair(context)
    return Result("<b>paired</b>")

def erase(folder, user_id):
    users = json.loads((folder / "users.json").read_text())
    (folder / "users.json").write_text(json.dumps([user for user in users if user != user_id]))
    return user_id in users

def send(payload):
    for table, file in payload.files.items():
        pd.read_parquet(file).to_csv(payload.base / f"{payload.address.removeprefix('csv://')}-{table}.csv")

SHOWN = View("user", "Referred", "select upper(referrer) as shout from referrals where referrer = $id;")
REFERRALS = FlowSpec(
    referrals, upstream="top_customers", outputs={"referrals": Output(show=SHOWN)}, model="referrals_model",
    erase_from_model=erase, user_columns=lambda _: [UserColumn("referrer")],
)
CSV = DestinationSpec(("csv",), send)
"""
LOADER = """
import json, pathlib, types
import pandas as pd

def _load_pyfunc(path):
    users = json.loads(pathlib.Path(path, "users.json").read_text())
    return types.SimpleNamespace(predict=lambda rows, params=None: rows.user_id.isin(users))

def describe(folder):
    return False, pd.DataFrame({"user_id": ["a"]})
"""


@pytest.fixture(scope="module")
def first_night(module_project, small_shop):
    folder = module_project.folder
    (folder / "example_plugin.py").write_bytes((files("nightmill") / "configs" / "example_plugin.py").read_bytes())
    (folder / "referrals.py").write_text(REFERRALS)
    (folder / "referrals_model.py").write_text(LOADER)
    module_project.configure(
        plugins=["example_plugin", "referrals"],
        sources=[module_project.source("events", small_shop.events.replace({"user_id": {"U0002": "zz-ada"}}))],
        top_customers={},
        referrals={},
        deliver=[{"to": "csv://sent", "tables": ["top_customers"]}],
        schedules={"referrals": "0 3 * * *"},
    )
    assert statuses(module_project) == ["released"] * 3
    return module_project


@pytest.fixture
def shop(first_night, tmp_path):
    return first_night.copy_to(tmp_path / "shop")


def statuses(project, *flows, **options):
    return [outcome.status for outcome in project.run(*flows, **options).values()]


def test_its_flow_is_tracked_queried_reported_delivered_and_deployed(shop, small_shop, capsys):
    [top] = shop.query("from top_customers limit 1").itertuples()
    assert top.events == small_shop.events.user_id.value_counts().max()
    assert main(["status", "--json", "-c", str(shop.file)]) == 0
    state = json.loads(capsys.readouterr().out)["flows"]["top_customers"]
    assert shop.mlflow.get_run(state["run_id"]).data.params["n"] == "100"
    report = (shop.workspace.out / "report.html").read_text()
    assert (f"<td>{top.user_id}</td>" in report, "&lt;b&gt;paired" in report) == (True, True)
    assert top.user_id in (shop.folder / "sent-top_customers.csv").read_text()
    [deployment] = (one for one in deployments(shop.load()) if one.schedules)
    assert (deployment.entrypoint, flows.referrals.name) == ("nightmill.flows.referrals", "referrals")


def test_show_prints_its_view_and_names_a_broken_one(shop, capsys):
    show = ["show", "user", "zz-ada", "-c", str(shop.file)]
    assert main(show) == 0
    assert capsys.readouterr().out.partition("Referred")[2].split()[::2] == ["shout", "ZZ-ADA"]
    for right, wrong, cause in [("upper(referrer)", "upper(friend)", '"friend" not found'), ("$id", "'a'", "use $id")]:
        (shop.folder / "referrals.py").write_text(REFERRALS.replace(right, wrong))
        assert main(show) == 1
        printed = capsys.readouterr()
        error = " ".join(printed.err.split())
        assert "Latest events" in printed.out
        assert "view 'Referred' of the table 'referrals'" in error
        assert cause in error


def test_an_edit_is_a_change_and_trials_and_rollback_work(shop):
    assert statuses(shop) == ["unchanged"] * 3
    module = shop.folder / "example_plugin.py"
    module.write_text(module.read_text().replace("n: int = 100", "n: int = 100  # Edited."))
    assert statuses(shop, "top_customers", trial=True) == ["trial"]
    before = shop.load().plugin_code
    (shop.folder / "referrals_model.py").write_text(LOADER + "# Edited.")
    assert shop.load().plugin_code != before
    assert statuses(shop) == ["unchanged", "released", "released"]
    rollback(shop.load(), "top_customers", None)
    assert [shop.workspace.releases(flow).pointer().release for flow in ("top_customers", "referrals")] == [1, 1]


def test_forget_reaches_its_tables_and_its_model(shop, traces):
    def places():
        return " ".join(traces("zz-ada", shop.folder, "workspace"))

    assert all(place in places() for place in ("top_customers.parquet", "referrals.parquet", "data/model/users.json"))
    assert main(["forget", "zz-ada", "-c", str(shop.file)]) == 0
    assert places() == ""
    assert "zz-ada" not in (shop.folder / "sent-top_customers.csv").read_text()


def test_a_flows_own_user_column_erases_nothing_from_the_lake(shop):
    append_rows(shop.workspace.lake, "users", pa.table({"user_id": ["bob"], "referrer": ["zz-ada"]}))
    assert main(["forget", "zz-ada", "-c", str(shop.file)]) == 0
    assert shop.query("from users").user_id.tolist() == ["bob"]


def test_a_section_that_fails_is_named_and_stops_no_run(shop):
    module = shop.folder / "referrals.py"
    section = 'report=ReportSection(data=lambda *_: 1 / 0), model="referrals_model"'
    module.write_text("from nightmill.plugin import *" + REFERRALS.replace('model="referrals_model"', section))
    assert "cannot be shown: ZeroDivisionError" in write_report(shop.load()).read_text()


def test_forget_says_so_when_a_removed_plugins_model_is_out_of_reach(shop, capsys):
    shop.configure(sources=[{"table": "events", "path": "events.parquet"}])
    assert main(["forget", "zz-ada", "-c", str(shop.file)]) == 1
    assert "Could not erase from the models of referrals" in capsys.readouterr().err
    assert "zz-ada" not in set(shop.output("top_customers").user_id)


def test_a_plugin_that_imports_prefect_still_runs_on_the_workspaces_server(shop):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
    env |= {"PREFECT_API_URL": "http://127.0.0.1:1/api", "PREFECT_HOME": str(shop.folder / "home")}
    command = [sys.executable, "-c", "from nightmill.cli.app import main; raise SystemExit(main(['run', 'referrals']))"]
    with shop.workspace.lock("up"):
        shop.workspace.announce(Addresses(prefect=os.environ["PREFECT_API_URL"].removesuffix("/api"), mlflow=""))
        done = subprocess.run(command, cwd=shop.folder, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "Running referrals\n")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "plugins: there is no mine.py in"),
        ("1 / 0", "plugins: importing mine failed: ZeroDivisionError"),
        ("", "plugins: mine adds nothing"),
        ("def segment(context): ...\nX = FlowSpec(segment)", "the name 'segment' of a flow, section or table is taken"),
        ("def seed(context): ...\nX = FlowSpec(seed)", "the name 'seed'"),
        ("def a(context): ...\nX = FlowSpec(a, outputs={'a': Output(show=View('users', '', ''))})", "'user' or 'item'"),
        ("def a(context): ...\nX = FlowSpec(a, outputs={'events': Output()})", "a flow writes the table 'events'"),
        ("def a(context): ...\nX = FlowSpec(a, upstream='b')", "builds on 'b', which is not an earlier flow"),
        ("def a(context): ...\nX = FlowSpec(a, tables='events')", "FlowSpec's tables is wrong"),
        ("def a(context): ...\nX = FlowSpec(a, outputs=['o'])", "FlowSpec's outputs is wrong"),
        ("X = DestinationSpec('csv', print)", "DestinationSpec's schemes is wrong"),
        ("import yaml", "yaml.py has the name of an installed package"),
        ("def a(context): ...\nX = FlowSpec(a, model='b')", "`forget` needs its erase_from_model"),
    ],
)
def test_a_wrong_plugin_is_refused_with_its_cause(project, code, message):
    if code is not None:
        (project.folder / "mine.py").write_text(f"from nightmill.plugin import *\n{code}")
    (project.folder / "yaml.py").touch()
    project.configure(plugins=["mine"], sources=[{"table": "events", "path": "in"}])
    with pytest.raises(ConfigError, match=message):
        project.load()


def test_a_flow_that_hands_back_something_wrong_releases_nothing(project):
    slips = {
        "text": ("table.write_text('a,b'); return Result('')", "is not a Parquet file"),
        "floats": ("pd.DataFrame({'user_id': [7, None]}).to_parquet(table); return Result('')", "is DOUBLE"),
        "keyless": ("pd.DataFrame({'id': [7]}).to_parquet(table); return Result('')", "lacks the column 'user_id'"),
        "empty": ("return Result('')", "wrote none of its tables"),
        "letters": ("return Result('', problems='too few')", "Result's problems is wrong"),
        "silent": ("pass", "must return a Result"),
        "leaving": ("raise SystemExit('no data')", "called sys.exit: no data"),
    }
    code = "import pandas as pd\nfrom nightmill.plugin import *\n"
    for name, (body, _) in slips.items():
        code += f"def {name}(context): table = context.draft.table('{name}'); {body}\n"
        code += f"{name.upper()} = FlowSpec({name}, outputs={{'{name}': Output(key=('user_id',))}})\n"
    (project.folder / "slips.py").write_text(code)
    project.configure(plugins=["slips"], **{name: {} for name in slips})
    told = {name: (one.status, one.release, slips[name][1] in one.headline) for name, one in project.run().items()}
    assert told == dict.fromkeys(slips, ("failed", None, True))
