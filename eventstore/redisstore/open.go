package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Create implements [eventstore.Store]. If another node has just created a journal
// of that name, it fails with an [*eventstore.NotOwnerError].
func (s *Store) Create(name string, class eventstore.Class) (eventstore.Journal, error) {
	if !isValidName(name) {
		return nil, fmt.Errorf("create journal: invalid name %.120q", name)
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	ctx := context.Background() // the connection's timeout bounds each command
	j := s.newJournal(name)
	j.class = class
	if err := j.register(ctx); err != nil {
		return nil, err
	}
	switch claimed, err := j.claimOwnership(ctx, ""); {
	case err != nil:
		return nil, err
	case !claimed:
		_, err := j.findUnownedPosition(ctx)
		return nil, errors.Join(fmt.Errorf("create journal %s: it exists", name), err)
	}
	s.track(j)
	return j, nil
}

const maxClaimAttempts = 10

// Open implements [eventstore.Store].
func (s *Store) Open(ctx context.Context, name string) (eventstore.Journal, error) {
	if !isValidName(name) {
		return nil, eventstore.ErrNotFound
	}
	if err := s.Err(); errors.Is(err, eventstore.ErrUnavailable) { // a full Redis can still be read and deleted from
		return nil, err
	}
	if tracked := s.findTracked(name); tracked != nil && tracked.Err() == nil {
		return nil, fmt.Errorf("open journal %s: it is already open", name)
	}
	j := s.newJournal(name)
	// A claim fails only if another node has written or claimed meanwhile.
	for range maxClaimAttempts {
		at, err := j.findUnownedPosition(ctx)
		if err != nil {
			return nil, err
		}
		if claimed, err := j.claimOwnership(ctx, at); err != nil {
			return nil, err
		} else if !claimed {
			continue
		}
		if err := errors.Join(j.load(ctx), j.register(ctx)); err != nil {
			return nil, err
		}
		j.takeOver()
		s.track(j)
		return j, nil
	}
	return nil, fmt.Errorf("%w: open journal: another node claimed it during each of %d attempts", eventstore.ErrUnavailable, maxClaimAttempts)
}

// View implements [eventstore.SharedStore].
func (s *Store) View(ctx context.Context, name string) (eventstore.Journal, error) {
	if !isValidName(name) {
		return nil, eventstore.ErrNotFound
	}
	j := s.newJournal(name)
	j.view = true
	if err := j.load(ctx); err != nil {
		return nil, err
	}
	return j, nil
}

// findUnownedPosition returns the position of a journal that no other live node
// owns. The position is read before the lease, so a claim on it fails if the owner
// has recovered and renewed the journal since.
func (j *journal) findUnownedPosition(ctx context.Context) (at string, err error) {
	s := j.store
	head, err := s.client.Do(ctx, s.client.B().Hmget().Key(j.keys[0]).Field(fieldOwner, fieldAt).Build()).AsStrSlice()
	if err != nil {
		return "", wrapUnavailable(err)
	}
	owner, at := head[0], head[1]
	if at == "" {
		return "", eventstore.ErrNotFound
	}
	if owner == "" || owner == s.node {
		return at, nil
	}
	alive, err := s.IsAlive(owner)
	if alive && err == nil {
		err = &eventstore.NotOwnerError{Node: owner}
	}
	return at, err
}

// claimOwnership starts a new epoch, if the journal is still at the given position.
func (j *journal) claimOwnership(ctx context.Context, at string) (bool, error) {
	s := j.store
	last, _ := parsePosition(at) // a new journal has none
	args := []string{at, s.node, strconv.Itoa(int(j.class)), formatMilliseconds(s.openLifetime()), strconv.FormatUint(last.count+1, 10)}
	at, err := claimScript.Exec(ctx, s.client, j.keys, args).ToString()
	if rueidis.IsRedisNil(err) {
		return false, nil
	}
	if err != nil {
		return false, wrapUnavailable(err)
	}
	j.sealed, err = parsePosition(at)
	j.count, j.stored, j.renewedAt = j.sealed.count, j.sealed.count, time.Now()
	return true, err
}

// takeOver repairs what the previous owner of a loaded journal left behind.
func (j *journal) takeOver() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.rolledBack && j.class == eventstore.Session {
		j.markGaps()
	}
	if j.partial != nil {
		j.unused = append(j.unused, j.partial)
		j.reserveNumber().setField(fieldPartial, nil)
	}
}

func formatMilliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// Close implements [eventstore.Journal].
func (j *journal) Close() error {
	s := j.store
	j.mu.Lock()
	if j.checkWritable() != nil {
		defer j.mu.Unlock()
		j.failWith(eventstore.ErrClosed)
		return nil
	}
	b := j.reserveNumber()
	b.setField(fieldOwner, []byte{})
	b.lifetime, j.closing = s.options.MaxAge, true
	err := j.awaitStored(context.Background(), j.count, s.options.Lease)
	j.failWith(eventstore.ErrClosed)
	j.mu.Unlock()
	if err != nil {
		j.untrack()
		s.orphans.rescan.Store(true)
		return err
	}
	return s.addToCatalog(context.Background(), s.options.MaxAge, j.name)
}

// Delete implements [eventstore.Journal].
func (j *journal) Delete() error {
	s := j.store
	j.mu.Lock()
	err := j.checkWritable()
	j.failWith(eventstore.ErrClosed)
	epoch := strconv.FormatUint(j.sealed.epoch, 10)
	j.mu.Unlock()
	if err != nil {
		return err
	}
	j.untrack()
	deleted, err := deleteScript.Exec(context.Background(), s.client, j.keys, []string{epoch}).AsBool()
	switch {
	case err != nil:
		return wrapUnavailable(err)
	case !deleted:
		return errFenced
	}
	return s.runCatalogScript(context.Background(), removeFromCatalogScript, []string{j.name})
}
