package merge

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Keys in the _meta of a merged list.
const (
	// metaUnavailable maps each entry that is left out to the reason.
	metaUnavailable = "agentbridge/unavailable"
	// metaConflicts maps each URI that several entries list to their names.
	metaConflicts = "agentbridge/clashes"
)

// The indexes of listKinds. The lists from toolsIndex on have prefixed names.
const (
	resourcesIndex = iota
	templatesIndex
	skillsIndex
	toolsIndex
	promptsIndex
	tasksIndex
	listKindCount
)

var listKinds = [listKindCount]core.ListKind{
	resourcesIndex: core.ResourceList, templatesIndex: core.TemplateList, skillsIndex: core.SkillList,
	toolsIndex: core.ToolList, promptsIndex: core.PromptList, tasksIndex: core.TaskList,
}

// findListIndex returns the index of the list that a request asks for, or -1.
func findListIndex(request *core.Message) int {
	return slices.IndexFunc(listKinds[:], func(kind core.ListKind) bool { return request.Is(kind.Method) })
}

// gatherLists returns one list of each of entries. Where there is an error, the
// value is the last list known, or nil.
func (c *conn) gatherLists(ctx context.Context, entries []*entryConn, index int, capabilities []byte, refresh bool) []entryResult[*core.List] {
	results := gather(ctx, c, entries, query[*core.List]{
		key:          listKinds[index].Method,
		run:          func(u *upstream) (*core.List, error) { return u.loadList(index, capabilities, refresh) },
		onLateResult: func(e *entryConn, list *core.List) { c.announceLateList(e, index, list) },
	})
	for i, result := range results {
		if result.err == nil {
			result.entry.lastLists[index].Store(result.value)
		} else {
			results[i].value = result.entry.lastLists[index].Load()
		}
	}
	return results
}

func (u *upstream) loadList(index int, capabilities []byte, refresh bool) (*core.List, error) {
	if err := u.waitFor(u.ctx, u.ready); err != nil {
		return nil, err
	}
	if index == skillsIndex { // servers differ in how they reject an unknown method
		extensions, err := u.loadExtensions(capabilities)
		if err != nil || jsonrpc.Get(extensions, core.ExtensionSkills) == nil {
			return new(core.List), err
		}
	}
	if refresh {
		return u.catalogs[index].Refresh(u.ctx, capabilities)
	}
	return u.catalogs[index].List(u.ctx, capabilities)
}

// announceLateList tells the client of a list that differs from what it was served.
func (c *conn) announceLateList(e *entryConn, index int, list *core.List) {
	var served []*core.Entry
	if last, omitted := e.lastLists[index].Swap(list), e.omitted[index].Swap(false); last != nil && !omitted {
		served = last.Entries
	}
	if slices.EqualFunc(served, list.Entries, func(a, b *core.Entry) bool { return bytes.Equal(a.Raw, b.Raw) }) {
		return
	}
	for _, change := range core.ListChanges {
		if change.Method == listKinds[index].ChangeMethod {
			c.announceChanges(change)
		}
	}
}

// buildList responds to a request for a list with all of it, on one page.
func (c *conn) buildList(ctx context.Context, request *core.Message) (*core.Message, error) {
	if len(jsonrpc.Text(jsonrpc.Get(request.Params, "cursor"))) > 0 {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown cursor: a merged list has one page")
	}
	index, entries := findListIndex(request), c.listEntries()
	if request.NamePrefix != "" {
		entries = slices.DeleteFunc(slices.Clone(entries), func(e *entryConn) bool { return e.prefix != request.NamePrefix })
	}
	var unavailable []jsonrpc.Member
	results := slices.DeleteFunc(c.gatherLists(ctx, entries, index, request.Capabilities, true), func(result entryResult[*core.List]) bool {
		omit := result.value == nil || result.err != nil && !errors.Is(result.err, errNoResponse)
		result.entry.omitted[index].Store(omit)
		if omit {
			unavailable = append(unavailable, jsonrpc.NewMember(result.entry.Name, jsonrpc.String(result.err.Error())))
		}
		return omit
	})
	items, ownersByURI := joinLists(index, results)
	var meta []jsonrpc.Member
	if unavailable != nil {
		meta = append(meta, jsonrpc.NewMember(metaUnavailable, jsonrpc.Object(unavailable...)))
	}
	if conflicts := c.server.reportConflicts(ownersByURI); conflicts != nil {
		meta = append(meta, jsonrpc.NewMember(metaConflicts, conflicts))
	}
	response := c.buildResult(meta, jsonrpc.NewMember(listKinds[index].ItemsKey, items))
	response.NamePrefix = request.NamePrefix
	return response, nil
}

// joinLists returns the JSON array of all items and, for a list of URIs, the names of each one's entries.
func joinLists(index int, results []entryResult[*core.List]) (items []byte, ownersByURI map[string][]string) {
	items, ownersByURI = []byte("["), map[string][]string{}
	var conflictingViews map[string]bool
	if index == toolsIndex {
		conflictingViews = findConflictingViews(results)
	}
	for _, result := range results {
		e := result.entry
		for _, item := range result.value.Entries {
			var edits []jsonrpc.Edit
			switch name := jsonrpc.Get(item.Raw, listKinds[index].NameKey); {
			case index == toolsIndex:
				edits = append(e.renameViews(item, conflictingViews), jsonrpc.Edit{Old: name, New: jsonrpc.String(shortenName(e.prefix + item.Name))})
			case index > toolsIndex:
				edits = append(edits, e.addPrefix(name))
			default:
				ownersByURI[item.Name] = append(ownersByURI[item.Name], e.Name)
				if len(ownersByURI[item.Name]) > 1 {
					continue
				}
			}
			items = append(jsonrpc.AppendSpliced(buffer.Grow(items, len(item.Raw)+len(e.prefix)+1), item.Raw, edits...), ',')
		}
	}
	return append(bytes.TrimSuffix(items, []byte(",")), ']'), ownersByURI
}

// reportConflicts logs each URI with several owners once, and returns them all as
// a JSON object, or nil.
func (s *Server) reportConflicts(ownersByURI map[string][]string) []byte {
	maps.DeleteFunc(ownersByURI, func(_ string, names []string) bool { return len(names) < 2 })
	if len(ownersByURI) == 0 {
		return nil
	}
	for _, uri := range slices.Sorted(maps.Keys(ownersByURI))[:min(len(ownersByURI), maxLoggedConflicts/2)] {
		if logged, _ := s.loggedConflicts.ContainsOrAdd(uri, struct{}{}); !logged {
			s.options.Logger.Warn("several entries list a URI; read it at its entry's own endpoint", "uri", uri, "entries", ownersByURI[uri])
		}
	}
	conflicts, _ := json.Marshal(ownersByURI) // strings always marshal
	return conflicts
}
