// Package stdio2http puts a stdio MCP server on the network. It has two halves,
// which meet only through [core.Server]: [Children] is a backend that runs the
// server's processes, and [Front] is a frontend that serves any backend over HTTP.
package stdio2http
