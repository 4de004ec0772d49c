package taskjournal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// A chunk is stored as the only event of a finished stream: chunkMagic, the
// previous chunk's stream and the entries, all big-endian. The record headKey names
// the newest chunk. A chunk is written after its
// tasks, so retention removes it after them.
const (
	chunkMagic = "I1"
	headKey    = "index"
	// chunkSize is how many tasks finish before a chunk is written.
	chunkSize = 512
)

// chunk is a loaded chunk.
type chunk struct {
	stream, previous eventstore.StreamID
	entries          []Entry  // in finish order; State is 0 once the task has expired
	byTag            []uint16 // indexes of entries, sorted by Tag
	stateCounts      [MaxState + 1]int
	lowest, highest  Rank
}

func readHead(j eventstore.Journal) eventstore.StreamID {
	var head eventstore.StreamID
	_, _ = binary.Decode(j.Get(headKey), binary.BigEndian, &head) // it stays 0 if there is no record
	return head
}

func writeChunk(j eventstore.Journal, previous eventstore.StreamID, entries []Entry) (eventstore.StreamID, error) {
	event := binary.BigEndian.AppendUint64([]byte(chunkMagic), uint64(previous))
	event, _ = binary.Append(event, binary.BigEndian, entries) // an entry has a fixed size
	stream, cursor, err := j.Begin(eventstore.Finite, nil)
	if err != nil {
		return 0, err
	}
	cursor.Close()
	if err := j.Finish(stream, event); err != nil {
		return 0, errors.Join(err, j.Finish(stream, nil))
	}
	return stream, nil
}

var errChunkFormat = errors.New("it is damaged, or in the format of a newer version of the bridge")

func readChunk(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID) (*chunk, error) {
	var buffer budget.Buffer
	defer buffer.Reset()
	event, err := ReadOnlyEvent(ctx, j, stream, &buffer)
	if err != nil {
		return nil, err
	}
	c, err := decodeChunk(event)
	if err != nil {
		return nil, fmt.Errorf("read the task index in stream %d: %w", stream, err)
	}
	c.stream = stream
	return c, nil
}

func decodeChunk(event []byte) (*chunk, error) {
	data, ok := bytes.CutPrefix(event, []byte(chunkMagic))
	c, entrySize := new(chunk), binary.Size(Entry{})
	offset, err := binary.Decode(data, binary.BigEndian, &c.previous)
	data = data[offset:]
	if !ok || err != nil || len(data)%entrySize != 0 || len(data) > chunkSize*entrySize {
		return nil, errChunkFormat
	}
	c.entries = make([]Entry, len(data)/entrySize)
	_, _ = binary.Decode(data, binary.BigEndian, c.entries) // the length was checked
	for i, entry := range c.entries {
		if entry.State > MaxState {
			return nil, errChunkFormat
		}
		if i == 0 || entry.Compare(c.lowest) < 0 {
			c.lowest = entry.Rank
		}
		if i == 0 || entry.Compare(c.highest) > 0 {
			c.highest = entry.Rank
		}
		c.stateCounts[entry.State]++
		c.byTag = append(c.byTag, uint16(i))
	}
	slices.SortFunc(c.byTag, func(a, b uint16) int { return cmp.Compare(c.entries[a].Tag, c.entries[b].Tag) })
	return c, nil
}

func (c *chunk) markExpired(i int) {
	c.stateCounts[c.entries[i].State]--
	c.stateCounts[0]++
	c.entries[i].State = 0
}

// countState returns how many unexpired entries have a state or, given 0, any state.
func (c *chunk) countState(state uint8) int {
	if state == 0 {
		return len(c.entries) - c.stateCounts[0]
	}
	return c.stateCounts[state]
}
