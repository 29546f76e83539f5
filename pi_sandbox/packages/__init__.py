"""Finds, hashes and fetches extensions and their dependencies, running none of their code."""
