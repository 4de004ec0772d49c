package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// ListKind describes one of MCP's paged lists.
type ListKind struct {
	Method       string
	ItemsKey     string // in the result
	NameKey      string // in an item
	ChangeMethod string // the notification that the list has changed, if it has one
}

// The lists of MCP.
var (
	ToolList     = ListKind{MethodListTools, "tools", "name", MethodToolsChanged}
	PromptList   = ListKind{MethodListPrompts, "prompts", "name", MethodPromptsChanged}
	ResourceList = ListKind{MethodListResources, "resources", "uri", MethodResourcesChanged}
	TemplateList = ListKind{MethodListTemplates, "resourceTemplates", "uriTemplate", MethodResourcesChanged}
	SkillList    = ListKind{MethodListSkills, "skills", "uri", MethodResourcesChanged}
	TaskList     = ListKind{MethodListTasks, "tasks", "taskId", ""}
)

// ListChange describes the notification that one kind of list has changed.
type ListChange struct {
	Method     string
	FilterKey  string // asks for it in subscriptions/listen
	capability string
}

// ListChanges has the changes of tools, prompts and resources. It must not be modified.
var ListChanges = []ListChange{
	{MethodToolsChanged, "toolsListChanged", "tools"},
	{MethodPromptsChanged, "promptsListChanged", "prompts"},
	{MethodResourcesChanged, "resourcesListChanged", "resources"},
}

// IsOfferedBy reports whether a server with these capabilities sends the notification.
func (c ListChange) IsOfferedBy(capabilities []byte) bool {
	return jsonrpc.IsTrue(jsonrpc.Get(capabilities, c.capability, "listChanged"))
}

// List is all pages of a list, in the server's order. It is immutable.
type List struct {
	Entries     []*Entry
	HiddenNames []string // see [Annotations]
	Derived     Memo     // what users compute from the whole list

	byName map[string]*Entry
	prefix string        // if not empty, the server listed only the names with this prefix
	ttl    time.Duration // the least ttlMs above zero of its pages, or 0
}

// Entry is one item of a [List], such as a tool. It is immutable.
type Entry struct {
	Name    string
	Raw     []byte // its JSON object
	Derived Memo   // what users parse from Raw
}

// Find returns the entry with the given unquoted name, or nil.
func (l *List) Find(name []byte) *Entry { return l.byName[string(name)] }

// Memo holds values that are computed from its owner, one of each type, and are
// collected with it. The zero value is ready.
type Memo struct{ values sync.Map }

// Memoize returns the T in memo, and calls compute if there is none yet. T should
// be a type of the caller's own. Concurrent first calls may each compute, but all
// return the same value. Later calls do not allocate.
func Memoize[T any](memo *Memo, compute func() T) T {
	key := (*T)(nil)
	value, ok := memo.values.Load(key)
	if !ok {
		value, _ = memo.values.LoadOrStore(key, compute())
	}
	return value.(T)
}

const (
	maxListPages = 10_000
	maxListBytes = DefaultMaxMessage
)

// fetchList reads all pages of a list. A server without the method has an empty one.
func (c *Catalog) fetchList(key catalogKey) (*List, error) {
	ctx, cancel := WithRequestTimeout(context.Background())
	defer cancel()
	var meta, cursor []byte
	if c.era == Modern {
		meta = jsonrpc.Object(
			jsonrpc.NewMember(MetaVersion, jsonrpc.String(Version20260728)),
			jsonrpc.NewMember(MetaCapabilities, []byte(cmp.Or(key.capabilities, "{}"))))
	}
	list, size, seenCursors := &List{byName: map[string]*Entry{}}, 0, map[string]bool{}
	for range maxListPages {
		request := NewRequest(c.options.Kind.Method, jsonrpc.Object(jsonrpc.NewMember("cursor", cursor), jsonrpc.NewMember("_meta", meta)))
		request.NamePrefix = key.prefix
		page, err := RoundTrip(ctx, c.conn, c.options.Client, request)
		switch {
		case err != nil && cursor == nil && jsonrpc.AsError(err).Code == jsonrpc.CodeMethodNotFound:
			return list, nil
		case err != nil:
			return nil, err
		case page.ResultType() == ResultInputRequired:
			return nil, errors.New("the server returned input_required instead of a list")
		case size+len(page.Result) > maxListBytes:
			return nil, fmt.Errorf("the list is over %d MiB", maxListBytes>>20)
		}
		size += len(page.Result)
		cursor = list.addPage(c.options.Kind, page)
		// The empty string is a cursor, but servers that mean "no more" by it
		// start over when they get it back.
		if !jsonrpc.IsString(cursor) || seenCursors[string(cursor)] {
			return list, nil
		}
		seenCursors[string(cursor)] = true
	}
	return nil, fmt.Errorf("the list has over %d pages", maxListPages)
}

// addPage keeps the first entry of each name, as pages can overlap.
func (l *List) addPage(kind ListKind, page *Message) (nextCursor []byte) {
	var items, ttl []byte
	// Of a repeated key, the first value is used.
	_ = jsonrpc.Pick(page.Result, jsonrpc.NewField(kind.ItemsKey, &items), jsonrpc.NewField("ttlMs", &ttl), jsonrpc.NewField("nextCursor", &nextCursor))
	for item := range jsonrpc.Elements(items) {
		if name := jsonrpc.Text(jsonrpc.Get(item, kind.NameKey)); name != nil && l.Find(name) == nil {
			entry := &Entry{Name: string(name), Raw: item}
			l.byName[entry.Name] = entry
			l.Entries = append(l.Entries, entry)
		}
	}
	if ms, err := strconv.ParseUint(string(ttl), 10, 32); err == nil && ms > 0 {
		pageTTL := time.Duration(ms) * time.Millisecond
		l.ttl = min(cmp.Or(l.ttl, pageTTL), pageTTL)
	}
	l.prefix, l.HiddenNames = page.NamePrefix, append(l.HiddenNames, page.HiddenNames...)
	return nextCursor
}
