package eventstore

import (
	"bytes"
	"encoding/json"
	"time"
)

// A checkpoint is what reading a journal's log up to the end of a segment yields. It is the
// first record of the next segment, of kind recordCopy and for stream 0, so that loading
// can skip the segment. It is only an index: a segment without one is read.
type checkpoint struct {
	Segment    position             `json:"segment"`
	Blocks     [][4]uint64          `json:"blocks"`   // of that segment, in the order of block's fields
	Modified   map[position]int64   `json:"modified"` // Unix nanoseconds, for the segments in which its streams began
	LastStream StreamID             `json:"lastStream"`
	Latest     [2]position          `json:"latest"` // journal.latest and journal.nextLatest
	Records    []checkpointedRecord `json:"records"`
	Streams    []checkpointedStream `json:"streams"`
}

type checkpointedRecord struct {
	Key []byte   `json:"key"`
	At  position `json:"at"`
}

type checkpointedStream struct {
	ID    StreamID `json:"id"`
	Last  Seq      `json:"last"`
	Tail  position `json:"tail"`
	State []byte   `json:"state"` // the data of a state record
}

const (
	// A segment gets a checkpoint if it has minCheckpointedSize bytes, and
	// maxCheckpointShare times as many as the checkpoint.
	minCheckpointedSize = 256 << 10
	maxCheckpointShare  = 16
	// checkpointEntrySize is about what a record or a stream takes, without its key or metadata.
	checkpointEntrySize = 128
)

// appendCheckpoint describes the segment before the head, which must be empty. The caller holds j.mu.
func (j *journal) appendCheckpoint(previous *segment) {
	size := checkpointEntrySize * (len(j.records) + len(j.streams))
	for _, s := range j.streams {
		size += len(s.metadata)
	}
	if previous.size < max(minCheckpointedSize, maxCheckpointShare*int64(size)) {
		return
	}
	c := checkpoint{Segment: previous.base, Modified: map[position]int64{}, LastStream: j.lastStream, Latest: [2]position{j.latest, j.nextLatest}}
	for _, b := range previous.blocks {
		c.Blocks = append(c.Blocks, [4]uint64{uint64(b.first), uint64(b.last), uint64(b.lowest), uint64(b.highest)})
	}
	for _, s := range j.segments {
		if s.base < previous.base && s.modified.After(previous.created) {
			c.Modified[s.base] = s.modified.UnixNano()
		}
	}
	for key, r := range j.records {
		c.Records = append(c.Records, checkpointedRecord{[]byte(key), r.at})
	}
	for _, s := range j.streams {
		c.Streams = append(c.Streams, checkpointedStream{s.id, s.last, s.tail, s.encodeState(nil)})
	}
	data, _ := json.Marshal(c) // it has only numbers and bytes
	j.appendRecord(record{kind: recordCopy}, data)
}

// applyCheckpoint takes the place of loading s, if next starts with its checkpoint, and
// reports whether it did. It leaves the values of keyed records to [journal.readRecordValues].
func (j *journal) applyCheckpoint(log *logReader, s, next *segment) bool {
	if s.size < minCheckpointedSize || s.end() != next.base {
		return false
	}
	p, err := log.readHeader(next.base + position(len(segmentMagic)))
	if err != nil || p.kind != recordCopy || p.stream != 0 {
		return false
	}
	var c checkpoint
	data, err := log.readData(&p, p.size)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Segment != s.base {
		return false
	}
	for _, b := range c.Blocks {
		s.blocks = append(s.blocks, block{position(b[0]), position(b[1]), StreamID(b[2]), StreamID(b[3])})
	}
	for base, nanoseconds := range c.Modified {
		if i, modified := findSegment(j.segments, base), time.Unix(0, nanoseconds); i >= 0 && modified.After(j.segments[i].modified) {
			j.segments[i].modified = modified
		}
	}
	j.lastStream, j.latest, j.nextLatest, j.indexStale = max(j.lastStream, c.LastStream), c.Latest[0], c.Latest[1], true
	clear(j.records)
	for _, r := range c.Records {
		j.records[string(r.Key)] = keyedRecord{at: r.At}
	}
	clear(j.streams)
	for _, stored := range c.Streams {
		unfinished := acquireStream(stored.ID, 0)
		unfinished.decodeState(stored.State)
		unfinished.last, unfinished.tail = stored.Last, stored.Tail
		j.streams[stored.ID] = unfinished
	}
	return true
}

// readRecordValues reads the keyed records that only a checkpoint has named. It reports
// false if one is unreadable.
func (j *journal) readRecordValues(log *logReader) bool {
	for key, r := range j.records {
		if r.value != nil {
			continue
		}
		p, err := log.readHeader(r.at)
		if err != nil || p.kind != recordPut {
			return false
		}
		data, err := log.readData(&p, p.size)
		storedKey, value, ok := decodePut(data)
		if err != nil || !ok || storedKey != key {
			return false
		}
		j.records[key] = keyedRecord{bytes.Clone(value), r.at}
	}
	return true
}
