"""The few rows of each table that the report shows. The table `_nows` has each detector's "now"."""

QUERIES = {
    "rejects": """
        select table_name, count(*) as rows, max((file, line, reason))[3] as reason, max(file) as file
        from rejects group by table_name order by rows desc
    """,
    "segments": "from segments order by size desc limit 20",
    "incidents": """
        with latest as (
            select detector, max(time) filter (coalesce(time <= now, true)) as newest
            from anomaly_scores left join _nows using (detector)
            group by detector
        )
        select *, count(*) over () as total, count(*) filter (open) over () as total_open
        from (
            select *, not hindsight and label is null and coalesce("end" >= newest - interval 1 day, true) as open
            from incidents left join latest using (detector)
        )
        qualify row_number() over (partition by detector order by open desc, rows = 0 desc, peak_score desc) <= 4
        order by open desc, detector, peak_score desc
        limit 20
    """,
    "lists": """
        from recommendations
        where rank <= 5
            and user_id in (select user_id from recommendations where rank = 1 order by md5(user_id) limit 3)
        order by user_id, rank
    """,
}
NEEDS = {"rejects": "rejects", "segments": "segments", "incidents": "incidents", "lists": "recommendations"}
