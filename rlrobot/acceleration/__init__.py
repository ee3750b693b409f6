"""Tracing, Inductor and CUDA graphs. No other package uses torch's private API."""
