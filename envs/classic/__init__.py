"""The door and cart tasks, which have one motor each."""
