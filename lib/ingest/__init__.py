"""Reading exports into typed, checked rows."""
