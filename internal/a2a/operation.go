package a2a

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Op is an operation of the protocol.
type Op uint8

// The operations.
const (
	Send Op = iota
	Stream
	Get
	List
	Cancel
	Subscribe
	SetPush
	GetPush
	ListPush
	DeletePush
	ExtendedCard
)

// In a path, * stands for the task's id and then the push config's.
var operations = [...]struct {
	methods    [3]string // of JSON-RPC, by dialect
	verb, path string
}{
	Send:      {[3]string{"SendMessage", "message/send", "tasks/send"}, http.MethodPost, "/message:send"},
	Stream:    {[3]string{"SendStreamingMessage", "message/stream", "tasks/sendSubscribe"}, http.MethodPost, "/message:stream"},
	Get:       {[3]string{"GetTask", "tasks/get", "tasks/get"}, http.MethodGet, "/tasks/*"},
	List:      {[3]string{"ListTasks"}, http.MethodGet, "/tasks"},
	Cancel:    {[3]string{"CancelTask", "tasks/cancel", "tasks/cancel"}, http.MethodPost, "/tasks/*:cancel"},
	Subscribe: {[3]string{"SubscribeToTask", "tasks/resubscribe", "tasks/resubscribe"}, http.MethodPost, "/tasks/*:subscribe"},
	SetPush: {
		[3]string{"CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set", "tasks/pushNotification/set"},
		http.MethodPost, "/tasks/*/pushNotificationConfigs",
	},
	GetPush: {
		[3]string{"GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get", "tasks/pushNotification/get"},
		http.MethodGet, "/tasks/*/pushNotificationConfigs/*",
	},
	ListPush: {
		[3]string{"ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"},
		http.MethodGet, "/tasks/*/pushNotificationConfigs",
	},
	DeletePush: {
		[3]string{"DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"},
		http.MethodDelete, "/tasks/*/pushNotificationConfigs/*",
	},
	ExtendedCard: {[3]string{"GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"}, http.MethodGet, "/extendedAgentCard"},
}

// Method returns the operation's JSON-RPC method, or "" if d has none.
func (op Op) Method(d Dialect) string { return operations[op].methods[d] }

// ParseMethod returns the operation that a JSON-RPC method names, and the
// newest dialect that has that name.
func ParseMethod(method []byte) (Op, Dialect, bool) {
	for op := range operations {
		for d, name := range operations[op].methods {
			if name != "" && name == string(method) {
				return Op(op), Dialect(d), true
			}
		}
	}
	return 0, V1, false
}

// Route returns the HTTP+JSON method of r, and its escaped path and query
// below the interface's URL. A POST has [Request.AppendParams] as its body.
func (r *Request) Route(d Dialect) (verb, target string) {
	// PathEscape leaves a colon, which here would start a verb.
	escape := func(id []byte) string {
		return strings.ReplaceAll(url.PathEscape(string(jsonrpc.Text(id))), ":", "%3A")
	}
	verb, target = operations[r.Op].verb, operations[r.Op].path
	target = strings.Replace(target, "*", escape(r.TaskID), 1)
	target = strings.Replace(target, "*", escape(r.Push.ID), 1)
	if d == V03Proto {
		target = "/v1" + target
		if r.Op == Subscribe {
			verb = http.MethodGet
		}
	} else if r.Tenant != nil {
		target = "/" + escape(r.Tenant) + target
	}
	if r.Op == Get && r.HistoryLength != nil {
		target += "?historyLength=" + strconv.Itoa(*r.HistoryLength)
	}
	return verb, target
}

// Route is an HTTP+JSON operation with the ids in its path, as raw JSON.
type Route struct {
	Op               Op
	TaskID, ConfigID []byte
}

// ParseRoute returns the operation at an unescaped path below the interface's
// URL.
func ParseRoute(verb, path string) (Route, bool) {
	for op, o := range operations {
		// The specification's prose subscribes with POST, and its schema with GET.
		if verb != o.verb && (Op(op) != Subscribe || verb != http.MethodGet) {
			continue
		}
		if ids, ok := matchPath(o.path, path); ok {
			return Route{Op(op), ids[0], ids[1]}, true
		}
	}
	return Route{}, false
}

func matchPath(pattern, path string) (ids [2][]byte, ok bool) {
	for i := 0; ; i++ {
		literal, rest, wild := strings.Cut(pattern, "*")
		path, ok = strings.CutPrefix(path, literal)
		if !ok || !wild {
			return ids, ok && path == ""
		}
		n := len(path) // a client names its push configuration as it likes
		if i == 0 {
			n = strings.IndexAny(path+"/", "/:")
		}
		if n == 0 {
			return ids, false
		}
		ids[i], path, pattern = jsonrpc.String(path[:n]), path[n:], rest
	}
}
