"""From a `RawTable` to typed rows and rejects."""
