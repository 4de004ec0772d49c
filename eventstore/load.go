package eventstore

import (
	"bytes"
	"errors"
	"os"
)

// load reads the log, unless it is loaded, to rebuild the keyed records, the
// unfinished streams and the index. If another program has deleted its files, the
// journal is removed and the error is [ErrNotFound]. The caller holds j.mu.
func (j *journal) load() error {
	if j.records != nil {
		return nil
	}
	return j.loadLog(true)
}

// loadLog reads every segment or, with usesCheckpoints, those that have no checkpoint.
func (j *journal) loadLog(usesCheckpoints bool) error {
	j.streams, j.records = map[StreamID]*stream{}, map[string]keyedRecord{}
	j.lastStream, j.latest, j.nextLatest = max(j.lastStream, j.store.streamIDFloor()), 0, 0
	if len(j.segments) == 0 {
		j.startSegment(0)
		return nil
	}
	log := logReader{journal: j, segments: j.segments, end: j.head().end()}
	defer log.release()
	for i, s := range j.segments {
		s.blocks = nil
		if usesCheckpoints && s != j.head() && j.applyCheckpoint(&log, s, j.segments[i+1]) {
			continue
		}
		err := j.loadSegment(&log, s)
		if errors.Is(err, errSegmentDeleted) {
			j.store.options.Logger.Error("a journal's files were deleted; removing it", "directory", j.dir())
			_ = j.removeAll() // what remains expires
			return ErrNotFound
		} else if err != nil {
			j.unload()
			return err
		}
	}
	if usesCheckpoints && !j.readRecordValues(&log) {
		return j.loadLog(false) // it finds the damage, and the record's last intact value
	}
	j.written = j.head().end()
	if j.head().size == 0 {
		j.pending = append(j.pending, segmentMagic...)
		j.growSegment(j.head(), int64(len(segmentMagic)))
	}
	return nil
}

func (j *journal) loadSegment(log *logReader, s *segment) error {
	intact := s.base + position(len(segmentMagic)) // the end of the last valid record
	reportDamageUpTo := func(at position) {
		if at > intact {
			j.store.options.Logger.Error("the event log is damaged; streams with events in these bytes cannot be replayed",
				"file", j.segmentPath(s), "offset", int64(intact-s.base), "bytes", int64(at-intact))
		}
	}
	err := log.scanRecords(intact, s.end(), func(at position, r record, data []byte) {
		reportDamageUpTo(at)
		intact = at + position(r.encodedSize())
		j.applyRecord(r, data, at, s)
	})
	switch {
	case err != nil || intact == s.end() || s.size == 0:
		return err
	case s != j.head():
		reportDamageUpTo(s.end())
		return nil
	}
	size := int64(intact - s.base)
	if size > s.size {
		size = 0 // torn within the magic
	}
	j.store.options.Logger.Warn("dropping the torn or damaged tail of the event log", "file", j.segmentPath(s), "bytes", s.size-size)
	if err := os.Truncate(j.segmentPath(s), size); err != nil {
		return j.store.recordWriteError(err)
	}
	j.growSegment(s, size-s.size)
	return nil
}

func (j *journal) applyRecord(r record, data []byte, at position, in *segment) {
	switch r.kind {
	case recordPut:
		if key, value, ok := decodePut(data); ok {
			j.records[key] = keyedRecord{bytes.Clone(value), at}
		}
	case recordDelete:
		delete(j.records, string(data))
	case recordState, recordEvent, recordFinal:
		j.lastStream = max(j.lastStream, r.stream)
		s := j.streams[r.stream]
		if s == nil {
			s = acquireStream(r.stream, at)
			j.streams[s.id] = s
		}
		if r.kind == recordState {
			s.decodeState(data)
		}
		j.applyToStream(s, r, at, in)
	case recordCopy: // an event takes effect only through the state record that follows
	}
}
