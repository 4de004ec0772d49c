package mcp2a2a

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"uuid"

	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var errTaskNotFound error = jsonrpc.Errorf(a2a.CodeTaskNotFound, "no such task: the id is wrong, or the task has expired")

// quotedIDLength is the length of what [taskRef.appendID] appends.
const quotedIDLength = len(`"00000000-0000-0000-0000-000000000000"`)

// appendID appends a task's id or that of the context that it opens, as a JSON
// string: the slot, the generation and the stream in one block, encrypted with the
// identity's key. So an id is unguessable, means nothing to another identity, and
// needs no index.
func (ref taskRef) appendID(dst []byte, isContext bool) []byte {
	j := ref.journal
	slot := j.Slot
	if isContext {
		slot += slotCount
	}
	// The block is built in dst, since a cipher's argument escapes to the heap.
	start := len(dst)
	dst = binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint16(dst, slot), j.generation[:]...), uint64(ref.stream))
	j.identity.idCipher.Encrypt(dst[start:], dst[start:])
	block := [16]byte(dst[start:])
	dst = append(dst[:start], '"')
	for _, group := range [][]byte{block[:4], block[4:6], block[6:8], block[8:10], block[10:]} {
		dst = append(hex.AppendEncode(dst, group), '-')
	}
	dst[len(dst)-1] = '"'
	return dst
}

// resolveTaskID takes an id of ours or, as it then reports, one that a draft client chose.
func (s *identityState) resolveTaskID(ctx context.Context, quotedID []byte) (ref taskRef, isDraft bool, err error) {
	ref, err = s.decryptTaskID(ctx, quotedID)
	// A draft's id may decrypt to another node's slot by chance.
	if errors.Is(err, errTaskNotFound) || taskjournal.IsNotOwner(err) {
		if ref, draftErr := s.findDraftTask(ctx, quotedID); !errors.Is(draftErr, errTaskNotFound) {
			return ref, true, draftErr
		}
	}
	return ref, false, err
}

func (s *identityState) decryptTaskID(ctx context.Context, quotedID []byte) (taskRef, error) {
	block, err := uuid.Parse(string(jsonrpc.Text(quotedID)))
	s.idCipher.Decrypt(block[:], block[:])
	slot := binary.BigEndian.Uint16(block[:])
	if err != nil || slot >= slotCount {
		return taskRef{}, errTaskNotFound
	}
	j, err := s.journals.Open(ctx, slot, s.attach)
	if errors.Is(err, eventstore.ErrNotFound) || err == nil && j.generation != [6]byte(block[2:]) {
		return taskRef{}, errTaskNotFound
	}
	return taskRef{j, eventstore.StreamID(binary.BigEndian.Uint64(block[8:]))}, err
}

// In the draft the client chooses a task's id, so its stream must be looked up.
// Retention never removes a journal's records, so the index is a hash table of
// fixed size, where a full bucket drops its oldest entry. It holds about the latest
// 40,000 ids, in at most 3 MiB.
const (
	draftBucketCount, draftBucketSize = 4096, 32
	draftDigestSize                   = 16
	draftEntrySize                    = draftDigestSize + 8 // and the stream
)

func hashDraftID(quotedID []byte) (bucketKey string, digest []byte) {
	sum := sha256.Sum256(jsonrpc.Text(quotedID))
	return fmt.Sprint("draft-", binary.BigEndian.Uint16(sum[draftDigestSize:])%draftBucketCount), sum[:draftDigestSize]
}

// storeDraftID maps a draft's task id to ref. The caller holds identityState.draftMu.
func (ref taskRef) storeDraftID(ctx context.Context, quotedID []byte) error {
	key, digest := hashDraftID(quotedID)
	older := ref.journal.Get(key)
	entry := binary.BigEndian.AppendUint64(slices.Clone(digest), uint64(ref.stream))
	if err := ref.journal.Put(key, append(entry, older[:min(len(older), (draftBucketSize-1)*draftEntrySize)]...)); err != nil {
		return err
	}
	return ref.journal.Flush(ctx) // other nodes look the id up in a view
}

func (s *identityState) findDraftTask(ctx context.Context, quotedID []byte) (taskRef, error) {
	journals, err := s.journals.OpenAll(ctx, s.attach)
	if err != nil {
		return taskRef{}, err
	}
	defer journals.Release()
	key, digest := hashDraftID(quotedID)
	for _, readable := range slices.Backward(journals) {
		for entry := range slices.Chunk(readable.Get(key), draftEntrySize) {
			if stream, ok := bytes.CutPrefix(entry, digest); ok {
				j, err := s.journals.Open(ctx, readable.Slot, s.attach)
				return taskRef{j, eventstore.StreamID(binary.BigEndian.Uint64(stream))}, err
			}
		}
	}
	return taskRef{}, errTaskNotFound
}
