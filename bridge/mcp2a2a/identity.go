package mcp2a2a

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
)

const (
	// identityIdleTimeout is how long an identity's connection and journals stay
	// open after its last request or task.
	identityIdleTimeout = 10 * time.Minute
	maxCachedPrefixes   = 10_000
)

// identityState is what the frontend keeps for one identity. Requests, tasks,
// streams and push configurations each hold a reference.
type identityState struct {
	*taskjournal.Ref
	frontend *Front
	journals *taskjournal.Set[*journal]
	attach   taskjournal.AttachFunc[*journal]
	idCipher cipher.Block // see [taskRef.appendID]
	// reservedBytes is the size of its unfinished tasks and push configurations.
	reservedBytes atomic.Int64

	upstreamMu sync.Mutex
	upstream   *upstreamConn

	draftMu sync.Mutex // held from looking up a draft's task id to storing it
}

// acquireIdentity returns an identity's state, which the caller must release.
func (f *Front) acquireIdentity(identity string) (*identityState, error) {
	prefix, ok := f.prefixes.Get(identity)
	if !ok {
		prefix = fmt.Sprintf("%s%x-", f.journalPrefix(), f.deriveKey("journal", identity)[:12])
		f.prefixes.Add(identity, prefix)
	}
	return f.acquireIdentityByPrefix(prefix)
}

// acquireIdentityByPrefix takes the prefix of the identity's journal names.
func (f *Front) acquireIdentityByPrefix(prefix string) (*identityState, error) {
	return f.identities.Acquire(prefix, func(ref *taskjournal.Ref) *identityState {
		s := &identityState{Ref: ref, frontend: f}
		s.journals = taskjournal.NewSet[*journal](taskjournal.Options{
			Store: f.store, Prefix: prefix, SlotCount: slotCount, Summarize: summarizeTask, Logger: f.opts.Logger,
		})
		s.attach = s.attachJournal
		s.idCipher, _ = aes.NewCipher(f.deriveKey("ids", prefix)) // the key has a valid size
		return s
	})
}

// deriveKey returns a key on which stored data depends, so a purpose must never change.
func (f *Front) deriveKey(purpose, subject string) []byte {
	mac := hmac.New(sha256.New, f.store.Secret())
	fmt.Fprintf(mac, "a2a %s %q %q", purpose, f.opts.Prefix, subject)
	return mac.Sum(nil)
}

func (f *Front) journalPrefix() string { return fmt.Sprintf("a2a-%x-", f.deriveKey("front", "")[:6]) }

// Close implements [taskjournal.Closer].
func (s *identityState) Close() {
	s.journals.Close() // first, so that the calls that end next store nothing
	s.upstreamMu.Lock()
	defer s.upstreamMu.Unlock()
	if s.upstream != nil {
		s.upstream.release()
		s.upstream = nil
	}
}
