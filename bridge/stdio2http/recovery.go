package stdio2http

import (
	"bytes"
	"errors"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// encodeMetadata returns what is needed to end a stream's calls after a restart:
// an array of {"id", "token", "resume"}, the last two where there is one.
func (w *responseWriter) encodeMetadata() []byte {
	metadata := append(buffer.Reset(w.metadata), '[')
	for i := range w.calls {
		c := &w.calls[i]
		metadata = append(append(metadata, `{"id":`...), c.address.ID...)
		if len(c.address.ProgressToken) > 0 {
			metadata = append(append(metadata, `,"token":`...), c.address.ProgressToken...)
		}
		if c.resume != nil {
			metadata = append(append(metadata, `,"resume":`...), c.resume...)
		}
		metadata = append(metadata, "},"...)
	}
	metadata[len(metadata)-1] = ']'
	w.metadata = metadata
	return metadata
}

var errInterrupted = errors.New("the bridge stopped during the call")

// recoverStream handles a stream that a restart interrupted. A call with a
// checkpoint resumes, and any other ends in an error.
func (s *session) recoverStream(u eventstore.Unfinished) {
	entries := slices.Collect(jsonrpc.Elements(u.Metadata))
	if len(entries) > 1 {
		entries = s.removeResponded(entries, u.Stream)
	} else if len(entries) == 0 {
		entries = [][]byte{[]byte(`{"id":null}`)} // the metadata was corrupted
	}
	if len(entries) == 0 {
		_ = s.journal.Finish(u.Stream, nil) // else the next recovery does
		return
	}
	w := s.acquireWriter(len(entries), true)
	defer w.release()
	w.stream = u.Stream
	resumes := make([]*core.Message, len(entries))
	for i, entry := range entries {
		c := &w.calls[i]
		c.address = core.Address{ID: bytes.Clone(jsonrpc.Get(entry, "id")), ProgressToken: bytes.Clone(jsonrpc.Get(entry, "token"))}
		if resume := new(core.Message); resume.Scan(jsonrpc.Get(entry, "resume")) == nil {
			c.resume, resumes[i] = resume.Raw, resume
		}
	}
	w.registerCalls()
	for i, resume := range resumes {
		if resume == nil {
			w.calls[i].Deliver(core.NewError(newDeliveryError(errInterrupted)))
		} else {
			go w.calls[i].start(resume, true) //nolint:errcheck // the error is written to the stream
		}
	}
}

// removeResponded drops the entries of a batch whose responses are stored.
func (s *session) removeResponded(entries [][]byte, stream eventstore.StreamID) [][]byte {
	cursor, err := s.journal.Read(stream, 0)
	if err != nil {
		return entries
	}
	defer cursor.Close()
	var m jsonrpc.Message
	for event, err := cursor.Next(); err == nil; event, err = cursor.Next() {
		if m.Scan(event.Data) != nil || m.Kind != jsonrpc.Response {
			continue
		}
		if i := slices.IndexFunc(entries, func(e []byte) bool { return bytes.Equal(jsonrpc.Get(e, "id"), m.ID) }); i >= 0 {
			entries = slices.Delete(entries, i, i+1)
		}
	}
	return entries
}
