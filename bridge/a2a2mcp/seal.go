package a2a2mcp

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/goccy/go-json"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// keyLabel is an input of the key derivation, and must not change.
	keyLabel      = "agentbridge a2a2mcp 1"
	stateLifetime = 7 * 24 * time.Hour
)

// step is what the retry of a call does. Its numbers are stored.
type step uint8

const (
	stepWait           step = iota // follow the task, and send nothing
	stepSendText                   // send the form's one field as text
	stepSendNative                 // send the elicitation's result unchanged
	stepWaitForAuth                // wait for the agent to see that the user has signed in
	stepCancel                     // cancel the task
	stepSendStructured             // send the form's content as Structured Input
)

// requestState is all that a retry needs to continue with a task.
type requestState struct {
	Step      step   `json:"s"`
	AgentKey  string `json:"a"`
	Native    bool   `json:"n,omitempty"`
	TaskID    string `json:"t"`
	ContextID string `json:"c,omitempty"`
	// Fingerprint is that of the status that was elicited or, for stepWait, that
	// has been responded to.
	Fingerprint string       `json:"q,omitempty"`
	Form        *formMapping `json:"f,omitempty"` // for stepSendStructured
	Detachable  bool         `json:"d,omitempty"`
	Started     int64        `json:"b"`           // of the first round, in Unix milliseconds
	Progress    int64        `json:"p,omitempty"` // the last that was reported
	Expires     int64        `json:"e"`           // in Unix seconds
}

// deriveKeys returns the keys for request state and for handles. They are random
// if secret is empty.
func deriveKeys(secret []byte) (stateKey, handleKey []byte) {
	if len(secret) == 0 {
		secret = []byte(rand.Text())
	}
	keys, _ := hkdf.Key(sha256.New, secret, nil, keyLabel, 2*chacha20poly1305.KeySize) // it cannot fail at this length
	return keys[:chacha20poly1305.KeySize], keys[chacha20poly1305.KeySize:]
}

// sealer encrypts request state, and binds it to an identity and a tool.
type sealer struct {
	aead cipher.AEAD // with nonces long enough to be random
}

func newSealer(secret []byte) *sealer {
	key, _ := deriveKeys(secret)
	aead, _ := chacha20poly1305.NewX(key) // the key has the right length
	return &sealer{aead}
}

// appendFields appends fields so that no two lists give the same bytes.
func appendFields(dst []byte, fields ...string) []byte {
	for _, field := range fields {
		dst = append(binary.AppendUvarint(dst, uint64(len(field))), field...)
	}
	return dst
}

// seal returns state as a JSON string that only this identity can use on this tool.
func (s *sealer) seal(state requestState, identity, tool string) []byte {
	state.Expires = time.Now().Add(stateLifetime).Unix()
	plaintext, _ := json.Marshal(state) // strings and numbers
	nonce := make([]byte, s.aead.NonceSize(), s.aead.NonceSize()+len(plaintext)+s.aead.Overhead())
	_, _ = rand.Read(nonce) // it never fails
	sealed := s.aead.Seal(nonce, nonce, plaintext, appendFields(make([]byte, 0, 160), identity, tool))
	quoted := append(make([]byte, 0, base64.RawURLEncoding.EncodedLen(len(sealed))+len(`""`)), '"')
	return append(base64.RawURLEncoding.AppendEncode(quoted, sealed), '"')
}

func (s *sealer) open(value []byte, identity, tool string) (state requestState, err error) {
	sealed, err := base64.RawURLEncoding.AppendDecode(nil, jsonrpc.Text(value))
	nonceSize := s.aead.NonceSize()
	if err == nil && len(sealed) > nonceSize {
		plaintext, err := s.aead.Open(nil, sealed[:nonceSize], sealed[nonceSize:], appendFields(nil, identity, tool))
		if err == nil && json.Unmarshal(plaintext, &state) == nil && time.Now().Unix() < state.Expires {
			return state, nil
		}
	}
	return state, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the requestState has expired, or was not issued to this caller for this tool")
}
