"""One runner for every algorithm, and its callbacks."""
