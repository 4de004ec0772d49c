package a2a

import "bytes"

// CloneFields replaces each field of e with a copy, except the values of parts
// that are longer than maxValue. Only those then refer to the bytes that e was
// read from.
func (e *Event) CloneFields(maxValue int) {
	cloneEach(&e.ID, &e.ContextID, &e.Metadata, &e.Status.Timestamp)
	e.Status.Message.cloneFields(maxValue)
	e.Message.cloneFields(maxValue)
	e.Artifact.cloneFields(maxValue)
	for i := range e.History {
		e.History[i].cloneFields(maxValue)
	}
	for i := range e.Artifacts {
		e.Artifacts[i].cloneFields(maxValue)
	}
}

func (m *Message) cloneFields(maxValue int) {
	cloneEach(&m.ID, &m.ContextID, &m.TaskID, &m.Metadata, &m.Extensions, &m.References)
	cloneParts(m.Parts, maxValue)
}

func (a *Artifact) cloneFields(maxValue int) {
	cloneEach(&a.ID, &a.Name, &a.Description, &a.Metadata, &a.Extensions)
	cloneParts(a.Parts, maxValue)
}

func cloneParts(parts []Part, maxValue int) {
	for i := range parts {
		p := &parts[i]
		cloneEach(&p.Filename, &p.MediaType, &p.Metadata)
		if len(p.Value) <= maxValue {
			cloneEach(&p.Value)
		}
	}
}

func cloneEach(fields ...*[]byte) {
	for _, field := range fields {
		*field = bytes.Clone(*field)
	}
}

// AllParts yields each part of the task's status, artifacts and history.
func (t *Task) AllParts(yield func(*Part) bool) {
	yieldEach := func(parts []Part) bool {
		for i := range parts {
			if !yield(&parts[i]) {
				return false
			}
		}
		return true
	}
	more := yieldEach(t.Status.Message.Parts)
	for i := 0; more && i < len(t.Artifacts); i++ {
		more = yieldEach(t.Artifacts[i].Parts)
	}
	for i := 0; more && i < len(t.History); i++ {
		more = yieldEach(t.History[i].Parts)
	}
}
