"""Sockets for a jailed job, which can make none itself. Start at `network`."""
