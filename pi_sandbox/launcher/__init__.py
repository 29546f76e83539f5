"""Starts jailed processes: trusted code that runs before confinement."""
