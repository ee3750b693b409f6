"""The built-in robot models and their descriptions."""
