"""The gate: the process that changes files for a jailed job, which has no right to. Start at `calls`."""
