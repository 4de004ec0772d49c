package idempotency

import (
	"crypto/sha256"
	"encoding/binary"
	"uuid"

	"github.com/cespare/xxhash/v2"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Request identifies a request by its key and its content.
type Request struct {
	key         keyDigest
	fingerprint uint64
}

// NewRequest returns the request with a key from [ParseKey] and a body. Requests
// with the same body and another variant count as different content.
func NewRequest(key, body []byte, variant uint8) Request {
	// The fingerprint only detects a client's mistake, so it need not resist forgery.
	return Request{digestKey(key), xxhash.Sum64(body) ^ uint64(variant)}
}

// keyDigest is a key that is a version 7 UUID, or else the key's hash, with 0 in
// place of the UUID version.
type keyDigest [16]byte

const versionIndex = 6 // the high half of this byte is the UUID version

func digestKey(key []byte) keyDigest {
	var id uuid.UUID
	if id.UnmarshalText(key) == nil && keyDigest(id).timestamp() != 0 {
		return keyDigest(id)
	}
	sum := sha256.Sum256(key)
	sum[versionIndex] &= 0x0f
	return keyDigest(sum[:])
}

// timestamp returns the creation time of a version 7 UUID, in units that only
// compare, or 0 for any other key.
func (k keyDigest) timestamp() uint64 {
	if k[versionIndex]>>4 != 7 {
		return 0
	}
	return binary.BigEndian.Uint64(k[:])
}

// entry is a request that has been accepted.
type entry struct {
	Request
	stream eventstore.StreamID // 0 if the request has no response stream
}

// entrySize is the size of a stored entry: key, fingerprint, stream.
const entrySize = 32

func (e entry) appendTo(block []byte) []byte {
	block = binary.BigEndian.AppendUint64(append(block, e.key[:]...), e.fingerprint)
	return binary.BigEndian.AppendUint64(block, uint64(e.stream))
}

func appendDecoded(entries []entry, block []byte) []entry {
	for ; len(block) >= entrySize; block = block[entrySize:] {
		request := Request{keyDigest(block), binary.BigEndian.Uint64(block[16:])}
		entries = append(entries, entry{request, eventstore.StreamID(binary.BigEndian.Uint64(block[24:]))})
	}
	return entries
}
