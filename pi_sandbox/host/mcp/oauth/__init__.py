"""Signing in to an MCP server: OAuth 2.1 with PKCE. It runs in the host, so that no jail ever holds a token."""
