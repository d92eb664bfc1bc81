"""The queries behind `nightmill show` for the recommender's tables."""

LIST = """
    select rank, item_id, title, columns('^(reason|group)$')
    from recommendations left join _titled using (item_id) where user_id = $id order by rank
"""
SIMILAR = """
    select rank, similar_item_id as item_id, title, round(distance::double, 3) as distance
    from similar_items as near left join _titled on _titled.item_id = similar_item_id
    where near.item_id = $id order by rank limit 10
"""
TOGETHER = """
    select rank, other_item_id as item_id, title, round(score::double, 3) as score
    from bought_together as pair left join _titled on _titled.item_id = other_item_id
    where pair.item_id = $id order by rank limit 10
"""
