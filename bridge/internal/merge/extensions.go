package merge

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// loadExtensions returns the extensions object that a ready entry declares, or nil.
func (u *upstream) loadExtensions(capabilities []byte) ([]byte, error) {
	if u.owner.caller.Era == core.Legacy {
		return u.owner.session.findEntryState(u.entry).Extensions, nil
	}
	if extensions := u.extensions.Load(); extensions != nil {
		return *extensions, nil
	}
	meta := jsonrpc.Object(jsonrpc.NewMember(core.MetaVersion, jsonrpc.String(core.Version20260728)), jsonrpc.NewMember(core.MetaCapabilities, jsonrpc.AppendObject(nil, capabilities)))
	result, err := u.discover(core.NewRequest(core.MethodDiscover, jsonrpc.Object(jsonrpc.NewMember("_meta", meta))))
	return jsonrpc.Get(result, "capabilities", "extensions"), err
}

// joinExtensions returns the extensions of all entries' results of initialize or
// server/discover, tasks aside. Of one that several declare, the first settings hold.
func joinExtensions(results []entryResult[[]byte]) (extensions []jsonrpc.Member) {
	for _, result := range results {
		for key, settings := range jsonrpc.Members(jsonrpc.Get(result.value, "capabilities", "extensions")) {
			name := string(jsonrpc.Text(key))
			switch i := slices.IndexFunc(extensions, func(m jsonrpc.Member) bool { return m.Key == name }); {
			case name == core.ExtensionTasks:
			case i < 0:
				extensions = append(extensions, jsonrpc.NewMember(name, settings))
			case name == core.ExtensionSkills && !jsonrpc.IsTrue(jsonrpc.Get(settings, "directoryRead")):
				extensions[i].Value = settings // directoryRead is a promise for every skill
			}
		}
	}
	return extensions
}

// servesSkillURI reports whether a URI is the directory of one of the skills, or is below one.
func servesSkillURI(skills *core.List, uri string) bool {
	return slices.ContainsFunc(skills.Entries, func(skill *core.Entry) bool {
		directory, _ := path.Split(skill.Name) // of its SKILL.md
		return directory != "" && strings.HasPrefix(uri+"/", directory)
	})
}

// forwardUnknownMethod passes on a request of an extension that we do not know,
// if only one entry can be meant.
func (c *conn) forwardUnknownMethod(ctx context.Context, call core.Call) error {
	request := call.Request
	candidates := c.listEntries()
	if uri := jsonrpc.Get(request.Params, "uri"); len(candidates) > 1 && jsonrpc.IsString(uri) {
		finder := &resourceFinder{conn: c, capabilities: request.Capabilities}
		if e, err := finder.findOwner(ctx, string(jsonrpc.Text(uri))); err == nil {
			candidates = []*entryConn{e}
		}
	}
	if len(candidates) > 1 {
		candidates = c.findExtensionOwners(ctx, request)
	}
	// Another spelling of tools/call would reach a lax server without the checks on its name.
	if len(candidates) != 1 || bytes.EqualFold(bytes.TrimSpace(request.Method), []byte(core.MethodCallTool)) {
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "the method %.100q belongs to no single entry: call it at the entry's own endpoint", request.Method)
	}
	return candidates[0].ensureUpstream().forward(ctx, call)
}

// findExtensionOwners returns the entries with an extension named like the method's
// first segment or, if there are none, those with any extension that we do not know.
func (c *conn) findExtensionOwners(ctx context.Context, request *core.Message) []*entryConn {
	namespace, _, _ := strings.Cut(string(request.Method), "/")
	var matching, declaring []*entryConn
	for _, result := range gather(ctx, c, c.listEntries(), query[[]byte]{key: "extensions", run: func(u *upstream) ([]byte, error) {
		if err := u.waitFor(u.ctx, u.ready); err != nil {
			return nil, err
		}
		return u.loadExtensions(request.Capabilities)
	}}) {
		for key := range jsonrpc.Members(result.value) {
			name := string(jsonrpc.Text(key))
			if name == core.ExtensionTasks || name == core.ExtensionApps || name == core.ExtensionSkills {
				continue
			}
			declaring = append(declaring, result.entry)
			if slices.Contains(strings.Split(name, "/"), namespace) {
				matching = append(matching, result.entry)
			}
		}
	}
	if matching != nil {
		return slices.Compact(matching)
	}
	return slices.Compact(declaring)
}
