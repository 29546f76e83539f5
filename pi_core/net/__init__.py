"""The HTTP/1.1 client, for providers and for the requests that the host makes on behalf of others."""
