package redisstore

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// load builds the index of a journal that no other goroutine uses yet. It reads no events.
func (j *journal) load(ctx context.Context) error {
	s, fields := j.store, map[string]string{}
	err := s.scanPairs(ctx, func(cursor uint64) rueidis.Completed {
		return s.client.B().Hscan().Key(j.keys[0]).Cursor(cursor).Count(scanPage).Build()
	}, func(field, value string) { fields[field] = value })
	switch {
	case err != nil:
		return err
	case fields[fieldAt] == "":
		return eventstore.ErrNotFound
	}
	if err := j.buildIndex(fields); err != nil {
		return fmt.Errorf("load journal %s: %w", j.name, err)
	}
	return nil
}

func (j *journal) buildIndex(fields map[string]string) error {
	if fields[fieldClass] == strconv.Itoa(int(eventstore.Tasks)) {
		j.class = eventstore.Tasks
	}
	j.rolledBack = fields[fieldLost] != ""
	indexes, metadata := map[position]string{}, map[eventstore.StreamID]string{}
	for field, value := range fields {
		if key, ok := strings.CutPrefix(field, fieldRecord); ok {
			j.records[key] = []byte(value)
		} else if text, ok := strings.CutPrefix(field, fieldIndex); ok {
			at, err := parsePosition(text)
			if err != nil {
				return errDamaged
			}
			indexes[at] = value
		} else if text, ok := strings.CutPrefix(field, fieldMetadata); ok {
			id, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				return errDamaged
			}
			metadata[eventstore.StreamID(id)] = value
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(indexes), position.compare) {
		if err := j.indexEntry(at, indexes[at]); err != nil {
			return err
		}
	}
	for id, encoded := range metadata {
		if err := j.indexMetadata(j.ensureStream(id), encoded); err != nil {
			return err
		}
	}
	// What retention removed may have left parts in entries that others share.
	for _, s := range j.streams {
		if whole := s.end != nil && s.floor == 0; !whole && !s.metadataStored {
			j.dropStream(s)
		}
	}
	j.finished = slices.DeleteFunc(j.finished, func(s *stream) bool { return j.streams[s.id] == nil })
	j.liveSize = 0 // the marks were applied before the streams' kinds were known
	for _, s := range j.unfinished {
		if s.kind == eventstore.Endless {
			s.liveSize = streamOverhead
		}
		j.liveSize += s.liveSize
	}
	if j.view {
		j.stored = math.MaxUint64
	}
	var err error
	if value, ok := fields[fieldPartial]; ok {
		j.partial, err = parsePartial(value)
	}
	return err
}

func (j *journal) ensureStream(id eventstore.StreamID) *stream {
	if s := j.streams[id]; s != nil {
		return s
	}
	return j.addStream(id)
}

func (j *journal) indexEntry(at position, index string) error {
	r := varintReader{rest: []byte(index)}
	e := &entry{at: at, written: time.UnixMilli(int64(r.readUvarint())), refCount: 1}
	for offset := uint64(0); len(r.rest) > 0; {
		m := r.readMark()
		s := j.ensureStream(m.stream)
		if r.err != nil || s.end != nil || m.seq <= max(s.lastSeq(), m.previous) || m.size > maxEventSize || m.split && (offset > 0 || m.size == 0 || len(r.rest) > 0) {
			return errDamaged
		}
		if m.previous != s.lastSeq() {
			j.raiseFloor(s, m.previous, 0)
		}
		e.split = m.split
		j.applyMark(s, m, e, offset)
		offset += m.size
	}
	j.releaseEntry(e, 0)
	return r.err
}

func (j *journal) indexMetadata(s *stream, encoded string) error {
	if s.end != nil {
		return nil // a view saw it finish
	}
	r := varintReader{rest: []byte(encoded)}
	s.kind, s.metadataStored = eventstore.StreamKind(r.readUvarint()), true
	j.raiseFloor(s, max(eventstore.Seq(r.readUvarint()), s.floor), 0)
	s.metadata = r.rest
	return r.err
}

// markGaps makes every known position of the unfinished streams a gap, since
// events that followed it may be among those that Redis lost.
func (j *journal) markGaps() {
	j.reserveNumber().setField(fieldLost, nil)
	for _, s := range j.unfinished {
		j.reserveNumber().markMetadataChanged(s)
		j.raiseFloor(s, eventstore.Seq(j.count), j.count)
	}
}
