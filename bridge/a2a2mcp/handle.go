package a2a2mcp

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"net/url"
	"strings"
	"sync"
	"uuid"
)

// handleKind is what a handle lets a later call do. Its values are stored.
type handleKind byte

const (
	contextHandle handleKind = iota + 1 // continue the conversation with contextID
	taskHandle                          // send a message to the task with taskID, in contextID
	waitHandle                          // wait for the task with taskID, and send nothing
	callHandle                          // wait for a detached call that has no task; taskID is ours
)

// handle is what the "context" or "task" argument stands for.
type handle struct {
	kind              handleKind
	contextID, taskID string
}

// listIDs returns the ids that are part of a handle of h's kind.
func (h *handle) listIDs() (ids [2]*string, count int) {
	switch h.kind {
	case contextHandle:
		return [2]*string{&h.contextID}, 1
	case taskHandle:
		return [2]*string{&h.contextID, &h.taskID}, 2
	default:
		return [2]*string{&h.taskID}, 1
	}
}

const (
	// handleMACSize is enough because each guess costs a tool call.
	handleMACSize        = 8
	format1HandleMACSize = 12
	// uuidPrefix replaces the length prefix of an id that is packed into 16 bytes.
	uuidPrefix = 0
)

// handleSigner binds handles to an identity and an agent. A model must copy a
// handle, so it is signed and not encrypted: that keeps it short and stable.
//
// A handle is the base64url of its kind, its ids and their MAC. Each id has its
// length plus one as a prefix.
type handleSigner struct{ macs sync.Pool }

// macState is an HMAC and the buffer for its input and output.
type macState struct {
	hash.Hash
	buffer []byte
}

func newHandleSigner(secret []byte) *handleSigner {
	_, key := deriveKeys(secret)
	return &handleSigner{macs: sync.Pool{New: func() any { return &macState{Hash: hmac.New(sha256.New, key)} }}}
}

func (s *handleSigner) computeMAC(label, identity, agentKey string, payload []byte) [sha256.Size]byte {
	mac := s.macs.Get().(*macState)
	defer s.macs.Put(mac)
	mac.Reset()
	mac.buffer = appendFields(mac.buffer[:0], label, identity, agentKey)
	mac.buffer = append(binary.AppendUvarint(mac.buffer, uint64(len(payload))), payload...)
	mac.Write(mac.buffer)
	mac.buffer = mac.Sum(mac.buffer[:0])
	return [sha256.Size]byte(mac.buffer)
}

// appendHandle appends the text of h, which needs no escaping in JSON.
func (s *handleSigner) appendHandle(dst []byte, h handle, identity, agentKey string) []byte {
	payload := append(make([]byte, 0, 64), byte(h.kind))
	ids, count := h.listIDs()
	for _, id := range ids[:count] {
		if packed, ok := parseCanonicalUUID(*id); ok {
			payload = append(append(payload, uuidPrefix), packed[:]...)
		} else {
			payload = append(binary.AppendUvarint(payload, uint64(len(*id))+1), *id...)
		}
	}
	mac := s.computeMAC("handle 2", identity, agentKey, payload)
	return base64.RawURLEncoding.AppendEncode(dst, append(payload, mac[:handleMACSize]...))
}

// parseCanonicalUUID accepts only the text that [uuid.UUID.String] returns.
func parseCanonicalUUID(id string) (uuid.UUID, bool) {
	const canonicalLength = 36
	if len(id) != canonicalLength || strings.ContainsAny(id, "ABCDEF") {
		return uuid.UUID{}, false
	}
	packed, err := uuid.Parse(id)
	return packed, err == nil
}

// parseHandle reports false unless text was issued to this identity for this agent.
func (s *handleSigner) parseHandle(text, identity, agentKey string) (h handle, ok bool) {
	if strings.Contains(text, ":") {
		return s.parseFormat1Handle(text, identity, agentKey)
	}
	payload, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(payload) == 0 {
		return h, false
	}
	h.kind, payload = handleKind(payload[0]), payload[1:]
	ids, count := h.listIDs()
	for _, id := range ids[:count] {
		prefix, size := binary.Uvarint(payload)
		payload = payload[max(size, 0):]
		switch {
		case prefix == uuidPrefix && len(payload) >= len(uuid.UUID{}):
			*id, payload = uuid.UUID(payload).String(), payload[len(uuid.UUID{}):]
		case prefix != uuidPrefix && prefix-1 <= uint64(len(payload)):
			*id, payload = string(payload[:prefix-1]), payload[prefix-1:]
		}
	}
	// A payload that is malformed in any way fails the comparison.
	return h, hmac.Equal([]byte(text), s.appendHandle(nil, h, identity, agentKey))
}

// parseFormat1Handle reads the format that stored conversations may hold: the
// escaped context id, for a task its escaped id, and the MAC, joined by colons.
func (s *handleSigner) parseFormat1Handle(text, identity, agentKey string) (h handle, ok bool) {
	separator := strings.LastIndexByte(text, ':')
	contextID, taskID, hasTask := strings.Cut(text[:separator], ":")
	label := "context"
	h.kind = contextHandle
	if hasTask {
		h.kind, label = taskHandle, "task"
	}
	h.contextID, _ = url.QueryUnescape(contextID) // what was signed unescapes
	h.taskID, _ = url.QueryUnescape(taskID)
	mac := s.computeMAC(label, identity, agentKey, []byte(text[:separator]))
	return h, hmac.Equal([]byte(text[separator+1:]), base64.RawURLEncoding.AppendEncode(nil, mac[:format1HandleMACSize]))
}
