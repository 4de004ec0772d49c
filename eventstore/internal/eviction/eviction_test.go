package eviction

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const testMaxSize = 1 << 40

// fakeJournal loses all of its data in one eviction.
type fakeJournal struct {
	index     *Index[*fakeJournal]
	entry     Entry[*fakeJournal]
	usage     Usage
	reindexes *int
}

func (j *fakeJournal) Reindex() Usage {
	*j.reindexes++
	j.index.Update(&j.entry, j, j.usage, testMaxSize)
	return j.usage
}

// stageOf is the specification of the order that the heaps implement.
func stageOf(u Usage, now time.Time) (Stage, int64) {
	switch {
	case u.Pinned:
		return Pinned, u.Oldest.UnixNano()
	case now.Sub(u.Oldest) > RecentAge:
		return Old, u.Oldest.UnixNano()
	case u.Surplus > 0:
		return Surplus, -u.Surplus
	}
	return Latest, u.Oldest.UnixNano()
}

func TestEvictionFollowsStagesAndVisitsFewJournals(t *testing.T) {
	const count = 1000
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	var sessions, tasks Index[*fakeJournal]
	var reindexes int
	var want, got []*fakeJournal
	for _, i := range random.Perm(count) {
		j := &fakeJournal{index: &sessions, reindexes: &reindexes, usage: Usage{Oldest: now.Add(-24 * time.Hour), Size: 1}}
		j.usage.Surplus = int64(random.IntN(2) * (i + 1))
		j.Reindex() // its age in the index is stale from here on
		j.usage.Oldest = now.Add(-time.Duration(random.IntN(2))*time.Hour - time.Duration(i))
		j.usage.Pinned = random.IntN(10) == 0
		want = append(want, j)
	}
	(&fakeJournal{index: &tasks, reindexes: &reindexes, usage: Usage{Oldest: now.Add(-48 * time.Hour)}}).Reindex()
	slices.SortFunc(want, func(a, b *fakeJournal) int {
		stageA, keyA := stageOf(a.usage, now)
		stageB, keyB := stageOf(b.usage, now)
		return cmp.Or(cmp.Compare(stageA, stageB), cmp.Compare(keyA, keyB))
	})
	pass := Pass[*fakeJournal]{
		Sessions: &sessions, Tasks: &tasks, MaxSize: testMaxSize,
		Sizes: func() (total, tasks int64) { return int64(count - len(got)), 0 },
		EvictOldest: func(j *fakeJournal) bool {
			got, j.usage = append(got, j), Usage{}
			j.Reindex()
			return true
		},
	}
	pass.Shrink(count-1, Pinned) // it refreshes every stale key
	reindexes = 0
	pass.Shrink(count-2, Pinned)
	if reindexes > 10 {
		t.Errorf("one eviction visited %d of %d journals", reindexes, count)
	}
	pass.Shrink(-1, Pinned)
	if !slices.Equal(got, want) {
		t.Errorf("evicted %d of %d session journals, a task journal, or in the wrong order", len(got), count)
	}
}
