package eventstore

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// segment is one file of a journal's log. Its journal's lock guards all but
// base, which never changes.
type segment struct {
	base position

	size    int64     // including what is yet to be written
	created time.Time // zero if by an earlier process
	// modified is when a record was last written here, or a stream that began
	// here last finished. Age counts from it.
	modified time.Time
	blocks   []block
}

// block says which streams may have ended in a range of a segment. Blocks
// are the only index, and cost a thousandth of the log's size in memory.
type block struct {
	first, last     position // of the final records
	lowest, highest StreamID
}

const blockSize = 32 << 10

func (s *segment) fileName() string { return fmt.Sprintf("%016x.log", s.base) }

func (s *segment) end() position { return s.base + position(s.size) }

func (s *segment) indexFinal(id StreamID, at position) {
	if n := len(s.blocks); n > 0 && at-s.blocks[n-1].first < blockSize {
		b := &s.blocks[n-1]
		b.last, b.lowest, b.highest = at, min(b.lowest, id), max(b.highest, id)
		return
	}
	s.blocks = append(s.blocks, block{first: at, last: at, lowest: id, highest: id})
}

// findSegment returns the index of the segment that would hold a position, or -1.
func findSegment(segments []*segment, at position) int {
	i, exact := slices.BinarySearchFunc(segments, at, func(s *segment, at position) int { return cmp.Compare(s.base, at) })
	if exact {
		return i
	}
	return i - 1
}

// listSegments returns a journal's segments, oldest first, without reading them.
func listSegments(dir string) ([]*segment, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var segments []*segment
	for _, entry := range entries {
		digits, isLog := strings.CutSuffix(entry.Name(), ".log")
		base, err := strconv.ParseUint(digits, 16, 62)
		if !isLog || err != nil {
			continue // a foreign file, such as .DS_Store
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		if n := len(segments); n > 0 { // a failed write may have left bytes past its end
			segments[n-1].size = min(segments[n-1].size, int64(base)-int64(segments[n-1].base))
		}
		segments = append(segments, &segment{base: position(base), size: info.Size(), modified: info.ModTime()})
	}
	return segments, nil
}
