"""The built-in tasks. They use only what a user's own task may use."""
