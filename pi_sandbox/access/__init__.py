"""Decides what each confined process may reach. `pi_sandbox.kernel` enforces it."""
