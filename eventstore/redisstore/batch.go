package redisstore

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"
)

// batch is the changes to one journal that go to Redis as one atomic write.
type batch struct {
	entry        *entry
	index, data  []byte
	streams      []*stream         // those that it changes
	fields       map[string][]byte // other changes to the hash; nil deletes
	lifetime     time.Duration     // the keys' new one, or 0
	args         []string          // of the write script, once sealed
	failingSince time.Time         // while it is rejected for its size
	piece        piece             // the zero value unless data is part of a split event
}

func (b *batch) isPiece() bool { return b.piece.event != nil }

// dataSize returns the length of data, which a piece loads only when it is sent.
func (b *batch) dataSize() int { return max(len(b.data), b.piece.size) }

// isOversized reports whether Redis may respond to a sealed batch by closing the connection.
func (b *batch) isOversized() bool {
	return slices.ContainsFunc(b.args, func(arg string) bool { return len(arg) > minBulkLimit })
}

func (b *batch) script() *writeScript {
	switch {
	case b.isPiece():
		return writePieceScript
	case len(b.data) == 0:
		return writeFieldsScript
	}
	return writeEventsScript
}

// dataArgIndex is the index of data in batch.args.
const dataArgIndex = 3

const (
	// A batch is sealed at either limit. With one more event of up to pieceSize
	// it stays under minBulkLimit, and Lua can unpack 8000 values at once.
	fullBatchSize   = 512 << 10
	fullBatchFields = 1000
	maxEventSize    = 512 << 20
)

// reserveNumber increments j.count, and returns the batch for the change with that number.
func (j *journal) reserveNumber() *batch {
	var b *batch
	if n := len(j.unsent); n > 0 {
		b = j.unsent[n-1]
		if len(b.data) >= fullBatchSize || len(b.streams)+len(b.fields) >= fullBatchFields {
			j.sealBatch(b)
		}
	}
	if b == nil || b.args != nil {
		b = &batch{entry: &entry{written: time.Now()}}
		j.unsent = append(j.unsent, b)
	}
	j.count++
	if !j.queued {
		j.queued = true
		j.store.writer.enqueue(j)
	}
	return b
}

func (b *batch) addStream(s *stream) {
	if s.lastBatch != b {
		s.lastBatch, b.streams = b, append(b.streams, s)
	}
}

func (b *batch) markMetadataChanged(s *stream) {
	b.addStream(s)
	s.metadataBatch = b
}

func (b *batch) setField(field string, value []byte) {
	if b.fields == nil {
		b.fields = map[string][]byte{}
	}
	b.fields[field] = value
}

// sealBatch freezes a batch, so that it can be sent repeatedly.
func (j *journal) sealBatch(b *batch) {
	if b.args != nil {
		return
	}
	from := j.sealed
	j.sealed.count = j.count
	b.entry.at = j.sealed
	at := j.sealed.String()

	var deletes, sets []string
	for field, value := range b.fields {
		if value == nil {
			deletes = append(deletes, field)
		} else {
			sets = append(sets, field, rueidis.BinaryString(value))
		}
	}
	for _, s := range b.streams {
		switch {
		case s.end != nil && s.metadataStored:
			deletes = append(deletes, metadataField(s))
		case s.end == nil && s.metadataBatch == b:
			s.metadataStored = true
			sets = append(sets, metadataField(s), rueidis.BinaryString(appendMetadata(nil, s)))
		}
		s.lastBatch, s.metadataBatch = nil, nil
	}
	if len(b.index) > 0 {
		index := append(binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen64+len(b.index)), uint64(b.entry.written.UnixMilli())), b.index...)
		sets = append(sets, fieldIndex+at, rueidis.BinaryString(index))
	}
	if b.dataSize() > 0 && !j.expiring && b.lifetime == 0 {
		j.expiring, b.lifetime = true, j.store.openLifetime()
	}
	var lifetime string
	if b.lifetime > 0 {
		lifetime = formatMilliseconds(b.lifetime)
	}
	b.args = append(make([]string, 0, 5+len(deletes)+len(sets)), from.String(), at, lifetime, rueidis.BinaryString(b.data), strconv.Itoa(len(deletes)))
	b.args = append(append(b.args, deletes...), sets...)
}

func metadataField(s *stream) string { return fieldMetadata + strconv.FormatUint(uint64(s.id), 10) }
