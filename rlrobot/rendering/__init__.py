"""Cameras, off-screen rendering and encoding."""
