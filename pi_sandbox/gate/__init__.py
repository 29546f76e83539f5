"""The jail of the agent's own tools: what it may write, how it is built, and what is undone."""
