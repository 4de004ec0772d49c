package eventstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
)

// scanBatchSize is how many directory entries are read at once. OpenDisk waits
// for one full batch at most, so start-up time does not depend on the store's size.
const scanBatchSize = 1024

// scanJournals adds the journals on disk to the catalog. It calls started after
// the first full batch, or when it is done.
func (d *Disk) scanJournals(ctx context.Context, started func()) {
	defer started()
	for _, class := range []Class{Tasks, Session} {
		found, err := d.scanClass(ctx, class, started)
		if err != nil {
			d.options.Logger.Error("cannot list the event store's journals", "error", err)
		}
		d.catalog.finishScan(class, found)
	}
}

func (d *Disk) scanClass(ctx context.Context, class Class, started func()) (found []*journal, err error) {
	dir, err := os.Open(filepath.Join(d.dir, classDirs[class]))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(scanBatchSize)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return found, err
		}
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			j, err := d.discoverJournal(entry.Name(), class)
			if err != nil {
				d.options.Logger.Error("cannot list a journal's segments", "error", err)
			} else if j != nil {
				found = append(found, j)
			}
		}
		if len(entries) == scanBatchSize {
			started()
		}
	}
	return found, nil
}

// findJournal returns the named journal. It looks on disk for one that the scan
// has not reached or could not read.
func (d *Disk) findJournal(name string) (*journal, error) {
	j, err := d.catalog.get(name)
	for class := Class(0); j == nil && err == nil && class < classCount && isValidName(name); class++ {
		j, err = d.discoverJournal(name, class)
		if err != nil {
			return nil, d.reportReadError(err)
		}
	}
	if j == nil && err == nil {
		return nil, ErrNotFound
	}
	return j, err
}

// discoverJournal adds a journal on disk to the catalog without reading its
// segments, and returns it, or nil if it does not exist.
func (d *Disk) discoverJournal(name string, class Class) (*journal, error) {
	if j, err := d.catalog.get(name); j != nil || err != nil {
		return j, err
	}
	j := &journal{store: d, name: name, class: class}
	info, err := os.Stat(j.dir())
	if err == nil {
		j.closedAt = info.ModTime()
		j.segments, err = listSegments(j.dir())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if existing := d.catalog.add(j); existing != j {
		return existing, nil
	}
	for _, s := range j.segments {
		j.addSize(s.size)
		j.latest = s.end() - eviction.MinLatestSize // an estimate, until load
	}
	j.reindex()
	return j, nil
}
