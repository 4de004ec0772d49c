// Package http2stdio gives a host that speaks only stdio a remote MCP server.
//
// [NewRemote] returns the backend: a server at a URL, over Streamable HTTP of
// either era or the HTTP+SSE transport of 2024-11-05. [ServeStdio] is the
// frontend. Each also works with any other frontend or backend.
package http2stdio
