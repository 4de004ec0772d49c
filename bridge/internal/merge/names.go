package merge

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A tool has up to three names. Its full name is NAME__tool. It is listed under
// that or, if hosts would reject the length, under a shortened name. Its bare
// name is the entry's own, which the buttons of an MCP App call.

// maxToolNameSize is the limit of several hosts and model APIs.
const maxToolNameSize = 64

// shortenName returns the name under which a tool is listed. It depends on the
// full name alone, so it is the same after a restart and on each replica.
func shortenName(fullName string) string {
	if len(fullName) <= maxToolNameSize {
		return fullName
	}
	digest := sha256.Sum256([]byte(fullName))
	suffix := fmt.Sprintf("_%x", digest[:4])
	return strings.ToValidUTF8(fullName[:maxToolNameSize-len(suffix)], "") + suffix
}

var shortenedNamePattern = regexp.MustCompile(`_[0-9a-f]{8}$`)

func mayBeShortened(name []byte) bool {
	return len(name) > maxToolNameSize-utf8.UTFMax && len(name) <= maxToolNameSize && shortenedNamePattern.Match(name)
}

// hasPrefixedName reports whether a request is routed by the prefix of its Name.
func hasPrefixedName(request *core.Message) bool {
	return request.Is(core.MethodCallTool) || request.Is(core.MethodGetPrompt) || request.NamesTask()
}

// splitName returns the entry that a prefixed name belongs to, or nil, and the name without its prefix.
func (c *conn) splitName(name []byte) (*entryConn, []byte) {
	if entryName, bareName, prefixed := bytes.Cut(name, []byte(core.NameSeparator)); prefixed {
		for _, e := range c.listEntries() {
			if e.Name == string(entryName) {
				return e, bareName
			}
		}
	}
	return nil, nil
}

// addPrefix returns the edit that prefixes a name, if that is a JSON string.
func (e *entry) addPrefix(name []byte) jsonrpc.Edit {
	if !jsonrpc.IsString(name) {
		return jsonrpc.Edit{}
	}
	return jsonrpc.Edit{Old: name, New: append([]byte(`"`+e.prefix), name[1:]...)}
}

// prefixTasks returns a notification or an input request with a prefix on each task id in it.
// An id that names its entry needs no table, so it still works after a restart.
func (e *entry) prefixTasks(m *core.Message) *core.Message {
	return core.EditValues(m, core.FindTaskIDs(m, false), e.addPrefix)
}

// unprefixRelatedTask returns the edit that restores the entry's own id of the task in a client's _meta.
func (c *conn) unprefixRelatedTask(meta []byte) jsonrpc.Edit {
	id := core.RelatedTaskID(meta)
	if e, bareID := c.splitName(jsonrpc.Text(id)); e != nil {
		return jsonrpc.Edit{Old: id, New: jsonrpc.String(bareID)}
	}
	return jsonrpc.Edit{}
}

// forwardByName passes a call to the entry in name, a value within its request.
func (c *conn) forwardByName(call core.Call, name []byte) error {
	text := jsonrpc.Text(name)
	e, bareName := c.splitName(text)
	switch {
	case call.Request.Is(core.MethodCallTool) && len(text) > 0 && (e == nil || mayBeShortened(text)):
		return core.Defer(c.ctx, call, c.forwardByAlias)
	case e == nil:
		return core.Reject(call, newUnknownNameError(text))
	}
	return c.forwardRenamed(call, e, name, bareName)
}

func newUnknownNameError(name []byte) error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown name %.128q: names here start with an entry's name and %q", name, core.NameSeparator)
}

// forwardRenamed passes a call to e, with bareName in place of the value name.
func (c *conn) forwardRenamed(call core.Call, e *entryConn, name, bareName []byte) error {
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	scratch.Value = jsonrpc.AppendString(scratch.Value, bareName)
	call.Request = scratch.Splice(call.Request, jsonrpc.Edit{Old: name, New: scratch.Value}, c.unprefixRelatedTask(call.Request.Meta))
	u := e.ensureUpstream()
	if u.needsHandshake && !wait.IsClosed(u.ready) {
		return core.Defer(c.ctx, call, u.forward)
	}
	return u.forward(context.Background(), call)
}

// forwardByAlias passes on the call of a tool by its bare or shortened name.
func (c *conn) forwardByAlias(ctx context.Context, call core.Call) error {
	e, bareName, err := c.resolveAlias(ctx, call.Request)
	if authorize := c.server.options.AuthorizeTool; err == nil && authorize != nil {
		err = authorize(call.Request.Scopes, []byte(e.prefix+bareName))
	}
	if err != nil {
		return err
	}
	return c.forwardRenamed(call, e, call.Request.Name, []byte(bareName))
}

// resolveAlias returns the one tool that a request can mean. One that a policy
// hides counts too: its call must be rejected, and not reach another entry.
func (c *conn) resolveAlias(ctx context.Context, request *core.Message) (owner *entryConn, bareName string, err error) {
	name, candidates := jsonrpc.Text(request.Name), c.listEntries()
	named, unprefixed := c.splitName(name)
	if named != nil {
		candidates = []*entryConn{named}
	}
	var fullNames []string
	for _, result := range c.gatherLists(ctx, candidates, toolsIndex, request.Capabilities, false) {
		if result.value == nil {
			if errors.Is(result.err, errNoResponse) {
				return nil, "", fmt.Errorf("%w: cannot resolve the tool name %.128q: entry %s has not listed its tools yet", core.ErrBusy, name, result.entry.Name)
			}
			continue
		}
		for _, tool := range result.entry.indexAliases(result.value)[string(name)] {
			owner, bareName, fullNames = result.entry, tool, append(fullNames, result.entry.prefix+tool)
		}
	}
	switch {
	case len(fullNames) > 1:
		return nil, "", jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the tool name %.128q is ambiguous: %d tools have it; use the name in tools/list, or the entry's own endpoint", name, len(fullNames))
	case owner != nil:
		return owner, bareName, nil
	case named != nil:
		return named, string(unprefixed), nil
	}
	return nil, "", newUnknownNameError(name)
}

// aliasIndex has the bare names of an entry's tools, by bare and by shortened name.
type aliasIndex map[string][]string

func (e *entry) indexAliases(tools *core.List) aliasIndex {
	return core.Memoize(&tools.Derived, func() aliasIndex {
		names := slices.Clone(tools.HiddenNames)
		for _, tool := range tools.Entries {
			names = append(names, tool.Name)
		}
		index := aliasIndex{}
		for _, name := range names {
			if !strings.HasPrefix(name, e.prefix) { // else it reads as the full name of another tool
				index[name] = append(index[name], name)
			}
			if short := shortenName(e.prefix + name); short != e.prefix+name {
				index[short] = append(index[short], name)
			}
		}
		return index
	})
}
