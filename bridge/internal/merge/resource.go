package merge

import (
	"context"
	"slices"
	"strings"

	"github.com/yosida95/uritemplate/v3"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// forwardByURI passes on a call about a resource, a template or a skill.
func (c *conn) forwardByURI(ctx context.Context, call core.Call) error {
	request := call.Request
	value := jsonrpc.Get(request.Params, "uri")
	if request.Is(core.MethodComplete) {
		value = jsonrpc.Get(request.Params, "ref", "uri")
	}
	if !jsonrpc.IsString(value) {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `%s needs the string "uri"`, request.Method)
	}
	uri := string(jsonrpc.Text(value))
	if e, ownURI := c.splitViewURI(ctx, uri, request.Capabilities); e != nil && request.Is(core.MethodRead) {
		return e.forwardViewRead(ctx, call, ownURI)
	}
	finder := &resourceFinder{conn: c, capabilities: request.Capabilities}
	e, err := finder.findOwner(ctx, uri)
	if err == nil {
		return e.ensureUpstream().forward(ctx, call)
	}
	if c.caller.Era == core.Modern || request.Is(core.MethodGetSkill) || request.Is(core.MethodReadDirectory) {
		err.Code = jsonrpc.CodeInvalidParams
	}
	return err
}

// resourceFinder finds the entries that serve the URIs of one request. It never
// has one try a URI: that would show each server what the client reads from the others.
type resourceFinder struct {
	conn         *conn
	capabilities []byte
	lists        [listKindCount][]entryResult[*core.List] // each gathered on first use
	refreshed    bool
}

func (f *resourceFinder) findOwner(ctx context.Context, uri string) (*entryConn, *jsonrpc.Error) {
	owners := f.findClaimants(ctx, uri)
	if owners == nil && !f.refreshed {
		clear(f.lists[:])
		f.refreshed = true
		owners = f.findClaimants(ctx, uri)
	}
	if owners == nil {
		owners = f.findByScheme(ctx, uri)
	}
	if len(owners) == 1 {
		return owners[0], nil
	}
	err := jsonrpc.Errorf(core.CodeResourceNotFound, "resource not found: no entry lists %.200q", uri)
	if len(owners) > 1 {
		err = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "resource conflict: %s each serve %.200q; read it at the entry's own endpoint", joinNames(owners, " and "), uri)
	} else if unlisted := f.findUnlisted(); unlisted != nil {
		err.Message += ", but no list came from " + joinNames(unlisted, " or ")
	}
	err.Data = jsonrpc.Object(jsonrpc.NewMember("uri", jsonrpc.String(uri)))
	return nil, err
}

func joinNames(entries []*entryConn, separator string) string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	return strings.Join(names, separator)
}

// findClaimants returns the entries with the best claim to a URI: they list it,
// or it is in their skill or is their tool's view, or they have a template for
// it, or linked to it in a result. A link also breaks a tie.
func (f *resourceFinder) findClaimants(ctx context.Context, uri string) []*entryConn {
	listsURI := func(list *core.List) bool { return list.Find([]byte(uri)) != nil }
	owners := f.selectEntries(ctx, resourcesIndex, listsURI)
	if owners == nil && strings.HasPrefix(uri, viewScheme) {
		owners = f.selectEntries(ctx, toolsIndex, func(tools *core.List) bool { return collectViews(tools)[uri] })
	}
	if owners == nil {
		owners = f.selectEntries(ctx, skillsIndex, func(skills *core.List) bool { return servesSkillURI(skills, uri) })
	}
	if owners == nil {
		owners = f.selectEntries(ctx, templatesIndex, listsURI) // a completion names the template itself
	}
	if owners == nil {
		owners = f.selectEntries(ctx, templatesIndex, matchAnyName(func(template string) bool { return matchesTemplate(template, uri) }))
	}
	if linker, _ := f.conn.splitName([]byte(f.conn.links.findPrefix(uri))); linker != nil && (owners == nil || slices.Contains(owners, linker)) {
		return []*entryConn{linker}
	}
	return owners
}

// findByScheme returns the entries with a resource, a template or a skill in the URI's scheme.
func (f *resourceFinder) findByScheme(ctx context.Context, uri string) (owners []*entryConn) {
	scheme, _, _ := strings.Cut(uri, ":")
	hasScheme := matchAnyName(func(name string) bool { return strings.HasPrefix(name, scheme+":") })
	for index := range toolsIndex {
		for _, e := range f.selectEntries(ctx, index, hasScheme) {
			if !slices.Contains(owners, e) {
				owners = append(owners, e)
			}
		}
	}
	return owners
}

func (f *resourceFinder) selectEntries(ctx context.Context, index int, matches func(*core.List) bool) (entries []*entryConn) {
	if f.lists[index] == nil {
		f.lists[index] = f.conn.gatherLists(ctx, f.conn.listEntries(), index, f.capabilities, f.refreshed)
	}
	for _, result := range f.lists[index] {
		if result.value != nil && matches(result.value) {
			entries = append(entries, result.entry)
		}
	}
	return entries
}

// findUnlisted returns the entries of whose resources nothing is known.
func (f *resourceFinder) findUnlisted() (entries []*entryConn) {
	for _, result := range f.lists[resourcesIndex] {
		if result.value == nil {
			entries = append(entries, result.entry)
		}
	}
	return entries
}

func matchAnyName(matches func(name string) bool) func(*core.List) bool {
	return func(list *core.List) bool {
		return slices.ContainsFunc(list.Entries, func(item *core.Entry) bool { return matches(item.Name) })
	}
}

func matchesTemplate(template, uri string) bool {
	if literal, _, _ := strings.Cut(template, "{"); !strings.HasPrefix(uri, literal) {
		return false
	}
	t, err := uritemplate.New(template)
	return err == nil && t.Regexp().MatchString(uri)
}
