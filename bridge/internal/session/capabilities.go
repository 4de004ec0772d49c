package session

import (
	"bytes"

	"github.com/goccy/go-json/jsontext"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// CapabilityKey returns, as canonical JSON, the client capabilities on which a
// server's tools and input requests depend. Clients with the same key can share
// one legacy session, whose handshake declares the key.
func CapabilityKey(capabilities []byte) string {
	var members []jsonrpc.Member
	capabilities = RemoveTaskCapabilities(capabilities)
	for _, name := range []string{"elicitation", "extensions", "roots", "sampling"} {
		members = append(members, jsonrpc.NewMember(name, jsonrpc.Get(capabilities, name)))
	}
	key := jsontext.Value(jsonrpc.Object(members...))
	_ = key.Canonicalize() // with duplicate keys it stays as it is, and is only shared less
	return string(key)
}

// RemoveTaskCapabilities returns a copy of a client's or a server's capabilities
// without those for tasks, which work differently in the two eras.
func RemoveTaskCapabilities(capabilities []byte) []byte {
	extensions := jsonrpc.AppendObject(nil, jsonrpc.Get(capabilities, "extensions"), jsonrpc.NewMember(core.ExtensionTasks, nil))
	if bytes.Equal(extensions, core.EmptyObject) {
		extensions = nil
	}
	return jsonrpc.AppendObject(nil, capabilities, jsonrpc.NewMember("tasks", nil), jsonrpc.NewMember("extensions", extensions))
}
