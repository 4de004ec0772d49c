package a2a

import (
	"bytes"
	"slices"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Apply brings t up to date with an event, in time that does not grow with t.
// Afterwards t refers to the bytes that e was read from, but not to e, which
// may be read into again. A message joins the history.
func (t *Task) Apply(e *Event) {
	if e.Kind != MessageEvent {
		t.ID = e.ID
	}
	if e.ContextID != nil {
		t.ContextID = e.ContextID
	}
	switch e.Kind {
	case TaskEvent:
		// A snapshot may leave out what was streamed before it.
		if len(e.Artifacts) > 0 {
			t.Artifacts, t.artifactIndex = t.Artifacts[:0], nil
		}
		for i := range e.Artifacts {
			growSlice(&t.Artifacts).copyFrom(&e.Artifacts[i])
		}
		if len(e.History) > 0 {
			t.History = t.History[:0]
		}
		for i := range e.History {
			growSlice(&t.History).copyFrom(&e.History[i])
		}
		fallthrough
	case StatusEvent:
		t.Status.State, t.Status.Timestamp = e.Status.State, e.Status.Timestamp
		t.Status.Message.copyFrom(&e.Status.Message)
		if e.Metadata != nil {
			t.Metadata = e.Metadata
		}
	case MessageEvent:
		growSlice(&t.History).copyFrom(&e.Message)
	case ArtifactEvent:
		switch a := t.findArtifact(e.Artifact.ID); {
		case a == nil: // even if the first chunk says append
			growSlice(&t.Artifacts).copyFrom(&e.Artifact)
		case e.Append:
			a.Parts = append(a.Parts, e.Artifact.Parts...)
		case a.ID == nil: // nothing says that they are the same
			growSlice(&t.Artifacts).copyFrom(&e.Artifact)
		default:
			a.copyFrom(&e.Artifact)
		}
	}
}

// Reset empties t, and keeps its memory for [Task.Apply].
func (t *Task) Reset() {
	*t = Task{Artifacts: t.Artifacts[:0], History: t.History[:0], Status: Status{Message: t.Status.Message.cleared()}}
}

func (m *Message) copyFrom(from *Message) {
	own := m.Parts[:0]
	*m = *from
	m.Parts = slices.Insert(own, 0, from.Parts...)
}

func (a *Artifact) copyFrom(from *Artifact) {
	own := a.Parts[:0]
	*a = *from
	a.Parts = slices.Insert(own, 0, from.Parts...)
}

// findArtifact returns the last artifact with the given id, or nil.
func (t *Task) findArtifact(id []byte) *Artifact {
	const maxLinearScan = 8
	for i, a := range slices.Backward(t.Artifacts[t.indexedCount():]) {
		if bytes.Equal(a.ID, id) {
			return &t.Artifacts[t.indexedCount()+i]
		}
	}
	if len(t.Artifacts)-t.indexedCount() > maxLinearScan {
		if t.artifactIndex == nil {
			t.artifactIndex = &artifactIndex{byID: map[string]int{}}
		}
		for ; t.artifactIndex.count < len(t.Artifacts); t.artifactIndex.count++ {
			t.artifactIndex.byID[string(t.Artifacts[t.artifactIndex.count].ID)] = t.artifactIndex.count
		}
	}
	if t.artifactIndex != nil {
		if i, ok := t.artifactIndex.byID[string(id)]; ok {
			return &t.Artifacts[i]
		}
	}
	return nil
}

// artifactIndex indexes the first count artifacts of a task.
type artifactIndex struct {
	byID  map[string]int
	count int
}

func (t *Task) indexedCount() int {
	if t.artifactIndex == nil {
		return 0
	}
	return t.artifactIndex.count
}

// JoinText returns the text parts, a line each.
func JoinText(parts []Part) string {
	var text []byte
	for _, p := range parts {
		if p.Kind == TextPart {
			text = append(append(text, '\n'), jsonrpc.Text(p.Value)...)
		}
	}
	return string(text[min(1, len(text)):])
}
