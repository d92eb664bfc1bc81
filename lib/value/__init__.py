"""What each customer will buy within a horizon, and who is about to leave."""
