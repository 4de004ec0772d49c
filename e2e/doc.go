// Package e2e tests the built binary, with real processes and sockets.
//
// The files tagged "peers" also need Node.js 26, Python with the mcp package,
// Valkey, nginx and Chromium, and "npm ci" in the peers directory; .ci/run sets these up.
package e2e
