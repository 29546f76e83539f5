"""The MCP client. It runs in a worker, since all that it reads comes from a server.

It is written here because the official SDK takes most of a second to import, in each worker at each start, and its
transports need sockets and processes, which a worker does not have.
"""
