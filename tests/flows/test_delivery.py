import sqlite3
from contextlib import closing

from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.release import rollback


def test_a_destination_follows_releases_an_outage_and_a_rollback(segmented, without_plots):
    def delivered():
        with closing(sqlite3.connect(mount / "shop.db")) as db:
            return db.execute("select count(distinct segment_id), count(*) from user_segments").fetchone()

    def night(k, **options):
        return segmented.run("segment", overrides=[f"segment.k={k}"], **options)["segment"]

    with segmented.file.open("a") as config:
        config.write("deliver: [{to: 'sqlite:///mount/shop.db', tables: [user_segments]}]\n")
    mount, away = segmented.folder / "mount", segmented.folder / "away"
    mount.mkdir()
    segmented.run()
    users = len(segmented.output("user_segments"))
    assert delivered() == (3, users)

    mount.rename(away)
    down = night(4, force=True)
    assert (down.status, down.release) == ("undelivered", 2)
    assert "Could not deliver" in " ".join([down.headline, *down.notes])
    away.rename(mount)
    assert delivered() == (3, users)
    assert night(4).status == "unchanged"
    assert delivered() == (4, users)

    rollback(load_project(segmented.file), "segment", None)
    assert delivered() == (3, users)
