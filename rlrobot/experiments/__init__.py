"""Sweeps over settings and seeds, and hyperparameter tuning, configured by one TOML file."""
