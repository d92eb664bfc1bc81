"""What `nightmill show user` prints of the forecast."""

USER = """
select printf('%.0f%%', 100 * buy_probability) as "chance of buying",
    round(expected_orders, 1) as "expected orders", round(expected_spend, 2) as "expected spend",
    (select date_diff('day', start, "end") from value_forecasts order by start desc limit 1) as "in days",
    reason as "at risk", round(spend_at_stake, 2) as "at stake"
from customer_value where user_id = $id
"""
