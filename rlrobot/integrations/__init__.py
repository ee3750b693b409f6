"""Adapters for optional third-party libraries. Each library is imported on first use."""
