"""Errors, logging, atomic files, settings, spaces and machine resources."""
