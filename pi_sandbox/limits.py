"""Every limit on an extension. A team policy can lower each one."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    extensions: int = 128
    handler_seconds: float = 10
    # The most that a manifest or --extension-timeout can ask for.
    max_handler_seconds: float = 3600
    tool_seconds: float = 600
    memory_mb: int = 512
    threads: int = 64
    data_mb: int = 1024
    # CPU time used outside any handler, per minute.
    background_cpu_seconds: float = 20
    log_kb: int = 64
    # What one extension may add to a session, and spend on the user's model.
    session_mb: int = 64
    model_tokens: int = 1_000_000
    # That one extension may have running at once.
    subagents: int = 16
    # Runs, queued messages and session changes that extensions may start between two prompts of the user's.
    unattended_actions: int = 25
