"""The run directory, its configuration and its format migration."""
