"""Saved policies, which run without torch."""
