package tasks

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// taskRef is where a task is stored. A task's id is these fields, in this order,
// and a MAC that binds them to the server, the identity and the era.
type taskRef struct {
	Scope   scopeID
	Slot    uint8 // which of the scope's journals
	Stream  eventstore.StreamID
	Created int64 // in Unix milliseconds; distinguishes the tasks of a journal that expired and was created again
}

// scopeID is a keyed hash of the identity and, in the legacy era, the session.
type scopeID [12]byte

const taskMACSize = 16

func (s scopeID) journalPrefix() string { return fmt.Sprintf("tasks-%x-", s[:]) }

func (r taskRef) journalName() string { return fmt.Sprint(r.Scope.journalPrefix(), r.Slot) }

// withStream returns the reference to a stream in r's journal, with Created set to 0.
func (r taskRef) withStream(stream eventstore.StreamID) taskRef {
	return taskRef{Scope: r.Scope, Slot: r.Slot, Stream: stream}
}

func (c *conn) computeScopeID(session string) scopeID {
	if c.era == core.Modern {
		session = ""
	}
	return scopeID(c.computeMAC("scope", []byte(session)))
}

func (c *conn) computeMAC(purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, c.server.store.Secret())
	fmt.Fprintf(mac, "task %s %q %q %d %x", purpose, c.server.opts.Name, c.identity, c.era, data)
	return mac.Sum(nil)[:taskMACSize]
}

func (c *conn) formatTaskID(ref taskRef) string {
	id, _ := binary.Append(nil, binary.BigEndian, ref) // a taskRef has a fixed size
	return base64.RawURLEncoding.EncodeToString(append(id, c.computeMAC("id", id)...))
}

// parseTaskID reports false for an id that was not given to this connection's identity.
func (c *conn) parseTaskID(quotedID []byte) (ref taskRef, ok bool) {
	text := jsonrpc.Text(quotedID)
	id, _ := base64.RawURLEncoding.AppendDecode(nil, text) // a malformed id fails the comparison
	_, err := binary.Decode(id, binary.BigEndian, &ref)
	return ref, err == nil && hmac.Equal(text, []byte(c.formatTaskID(ref)))
}

// addTaskID returns the record of the task at ref, with its id.
func (c *conn) addTaskID(record taskRecord, ref taskRef) taskRecord {
	ref.Created = record.created.UnixMilli()
	record.id = c.formatTaskID(ref)
	return record
}
