// Package bind is the layer that ties a remote server's task ids and request
// state to the identity that was given them.
package bind

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options configures [New].
type Options struct {
	// Key makes the tags, which hold for as long, and on as many nodes, as it does.
	Key []byte
}

// New returns a server that tags each task id and requestState of next with the
// identity that gets it. Connections with no identity pass through.
func New(next core.Server, options Options) core.Server { return &binder{next, options.Key} }

type binder struct {
	next core.Server
	key  []byte
}

func (b *binder) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	if caller.Identity == "" {
		return b.next.Connect(ctx, caller, client)
	}
	c := &boundConn{key: b.key, identity: caller.Identity}
	var err error
	c.Conn, err = b.next.Connect(ctx, caller, boundClient{client, c})
	if err != nil {
		return nil, err
	}
	return c, nil
}

type boundConn struct {
	core.Conn
	key      []byte
	identity string
	tasks    session.TaskSet
}

// tagSize is the length of a tag: 128 bits in hexadecimal, and a hyphen.
const tagSize = 33

func (c *boundConn) computeTag(text []byte) []byte {
	mac := hmac.New(sha256.New, c.key)
	fmt.Fprintf(mac, "%q %s", c.identity, text)
	return fmt.Appendf(nil, "%x-", mac.Sum(nil)[:tagSize/2])
}

// addTag returns the edit that puts its tag on a value, if that is a JSON string.
func (c *boundConn) addTag(value []byte) jsonrpc.Edit {
	if !jsonrpc.IsString(value) {
		return jsonrpc.Edit{}
	}
	return jsonrpc.Edit{Old: value, New: slices.Concat(value[:1], c.computeTag(jsonrpc.Text(value)), value[1:])}
}

// removeTag undoes addTag. Of a value that is not this identity's it changes nothing.
func (c *boundConn) removeTag(value []byte) jsonrpc.Edit {
	text := jsonrpc.Text(value)
	if len(text) < tagSize || !hmac.Equal(text[:tagSize], c.computeTag(text[tagSize:])) {
		return jsonrpc.Edit{}
	}
	return jsonrpc.Edit{Old: value, New: jsonrpc.String(text[tagSize:])}
}

func (c *boundConn) isForeign(value []byte) bool { return c.removeTag(value).Old == nil }

func (c *boundConn) Call(call core.Call) error {
	m := call.Request
	values, err := findRequestedTaskIDs(m)
	switch {
	case err != nil:
		return core.Reject(call, jsonrpc.AsError(err))
	case slices.ContainsFunc(values, c.isForeign):
		return core.Reject(call, core.ErrUnknownTask)
	case m.RequestState == nil || jsonrpc.IsNull(m.RequestState):
	case c.isForeign(m.RequestState):
		return core.Reject(call, core.ErrUnknownRequestState)
	default:
		values = append(values, m.RequestState)
	}
	call.Request = core.EditValues(m, values, c.removeTag)
	call.Sink = boundSink{Sink: call.Sink, conn: c, returnsTask: m.ReturnsTask(), lists: m.Is(core.MethodListTasks)}
	call.Sink = c.tasks.WrapSink(call)
	return c.Conn.Call(call)
}

// findRequestedTaskIDs returns the positions of the task ids in a request. It fails if a
// server could find others there.
func findRequestedTaskIDs(request *core.Message) (ids [][]byte, err error) {
	if request.NamesTask() {
		ids = append(ids, request.Name)
	}
	if id := core.RelatedTaskID(request.Meta); id != nil {
		ids = append(ids, id)
	}
	if !request.Is(core.MethodListen) {
		return ids, nil
	}
	var filter, followed []byte
	err = request.Pick(request.Params, jsonrpc.NewField("notifications", &filter))
	if err == nil {
		err = jsonrpc.Pick(filter, jsonrpc.NewField(core.FilterTaskIDs, &followed))
	}
	return slices.AppendSeq(ids, jsonrpc.Elements(followed)), err
}

func (c *boundConn) Send(m *core.Message) error {
	if id := core.RelatedTaskID(m.Get(m.Result, "_meta")); id != nil {
		m = new(core.Builder).Splice(m, c.removeTag(id))
	}
	if m.NamesTask() { // as a notification, which a JSON-RPC library might run
		return nil
	}
	return c.Conn.Send(m)
}

type boundClient struct {
	core.Client
	conn *boundConn
}

func (c boundClient) Deliver(m *core.Message) {
	c.Client.Deliver(core.EditValues(m, core.FindTaskIDs(m, false), c.conn.addTag))
}

type boundSink struct {
	core.Sink
	conn               *boundConn
	returnsTask, lists bool
}

func (s boundSink) Deliver(m *core.Message) {
	values := core.FindTaskIDs(m, s.returnsTask)
	switch {
	case m.Is(core.MethodAcknowledged):
		values = slices.AppendSeq(values, jsonrpc.Elements(m.Get(m.Params, "notifications", core.FilterTaskIDs)))
	case m.Result == nil:
	case s.lists:
		for task := range jsonrpc.Elements(m.Get(m.Result, "tasks")) {
			values = append(values, jsonrpc.Get(task, "taskId"))
		}
	case m.ResultType() == core.ResultInputRequired:
		required := inputrequest.Parse(m.Result)
		values = append(values, required.State, required.AbandonState)
	}
	core.DeliverEdited(s.Sink, m, values, s.conn.addTag)
}
