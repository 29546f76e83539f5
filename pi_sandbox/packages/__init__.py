"""Fetches extensions and their dependencies, running none of their code."""
