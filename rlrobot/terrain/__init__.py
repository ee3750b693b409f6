"""Terrain generators, heightmaps, height queries and the curriculum."""
