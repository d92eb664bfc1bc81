"""The query behind `nightmill show` for the segments."""

USER = """
    select segment_name as name, segment_id as id, changed_at::date as since, previous_segment_id as previous
    from user_segments where user_id = $id
"""
