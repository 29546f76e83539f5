"""The host's side of MCP servers: their secrets, their approved tools and their commands. It speaks no MCP."""
