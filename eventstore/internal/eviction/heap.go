package eviction

// entryHeap is a binary min-heap whose entries know their positions. The heap
// parameter of its methods selects the entry's key and position.
type entryHeap[J Journal] []*Entry[J]

// set gives e a key, and adds it to the heap or removes it.
func (h *entryHeap[J]) set(heap int, e *Entry[J], key int64, present bool) {
	i := int(e.positions[heap]) - 1
	switch {
	case i < 0 && !present, i >= 0 && present && e.keys[heap] == key:
		return
	case i < 0:
		i = len(*h)
		*h = append(*h, e)
	case !present:
		last := len(*h) - 1
		(*h)[i], (*h)[last] = (*h)[last], nil
		*h, e.positions[heap] = (*h)[:last], 0
		if i == last {
			return
		}
	}
	e.keys[heap] = key
	h.sift(heap, i)
}

// sift moves the entry at index i up or down to where its key belongs.
func (h entryHeap[J]) sift(heap, i int) {
	e := h[i]
	moveFrom := func(from int) {
		h[i] = h[from]
		h[i].positions[heap], i = int32(i+1), from
	}
	for i > 0 && e.keys[heap] < h[(i-1)/2].keys[heap] {
		moveFrom((i - 1) / 2)
	}
	for child := 2*i + 1; child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].keys[heap] < h[child].keys[heap] {
			child++
		}
		if h[child].keys[heap] >= e.keys[heap] {
			break
		}
		moveFrom(child)
	}
	h[i], e.positions[heap] = e, int32(i+1)
}
