package config

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// host holds what differs between the formats. The keys within an entry do not
// conflict, so every format accepts all of them; see entryKeys.
type host struct {
	// matches reports whether a file is this host's.
	matches func(root *node) bool
	// lists are the key paths of the objects that hold entries.
	lists  [][]string
	syntax *syntax
	// ignoredKeys are top-level key paths that affect servers in the host, and not here.
	ignoredKeys [][]string
	// prepare, if set, runs before the entries are read.
	prepare func(*file) error
	// restrict, if set, applies the keys outside an entry that disable it or its tools.
	restrict func(*file, *Entry) error
}

var standardLists = [][]string{{"mcpServers"}, {"servers"}, {"mcp", "servers"}}

// hosts is in order of precedence.
var hosts = []*host{
	{ // Codex
		matches: func(root *node) bool { return root.source.isTOML },
		lists:   [][]string{{"mcp_servers"}}, syntax: literalSyntax,
	},
	{ // Zed
		matches: func(root *node) bool { return root.find("context_servers") != nil },
		lists:   append([][]string{{"context_servers"}}, standardLists...), syntax: literalSyntax,
		prepare: prepareZed, restrict: restrictZed,
	},
	{ // opencode 2
		matches: func(root *node) bool { return isOpencode(root) && root.find("mcp", "servers") != nil },
		lists:   standardLists, syntax: opencodeSyntax, prepare: prepareOpencode, restrict: restrictOpencode,
	},
	{ // opencode
		matches: isOpencode,
		lists:   [][]string{{"mcp"}}, syntax: opencodeSyntax, prepare: prepareOpencode, restrict: restrictOpencode,
	},
	{ // Gemini CLI
		matches: isGemini,
		lists:   standardLists, syntax: geminiSyntax, prepare: prepareGemini, restrict: restrictGemini,
		ignoredKeys: [][]string{{"mcp", "serverCommand"}, {"tools", "sandbox"}, {"policyPaths"}},
	},
	{ // Claude Code
		matches: func(root *node) bool {
			return root.find("projects") != nil || slices.Contains([]string{".mcp.json", ".claude.json"}, filepath.Base(root.source.path))
		},
		lists: standardLists, syntax: standardSyntax, prepare: prepareClaudeCode, restrict: restrictClaudeCode,
	},
	{ // Claude Desktop, Cursor, VS Code, Cline, Roo Code and Windsurf
		matches: func(*node) bool { return true },
		lists:   standardLists, syntax: standardSyntax, ignoredKeys: [][]string{{"sandbox"}},
		// These keys mean nothing else, so they also hold in a copy under another name.
		restrict: func(f *file, e *Entry) error { return errors.Join(restrictGemini(f, e), restrictClaudeCode(f, e)) },
	},
}

func detectHost(root *node) *host {
	return hosts[slices.IndexFunc(hosts, func(h *host) bool { return h.matches(root) })]
}

// hasEntryWith reports whether a member of list has one of keys.
func hasEntryWith(list *node, keys ...string) bool {
	servers, _ := list.members() // reported when the list is read
	return slices.ContainsFunc(servers, func(server *node) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return server.find(key) != nil })
	})
}

func isOpencode(root *node) bool {
	if root.find("mcpServers") != nil || root.find("servers") != nil {
		return false
	}
	schema, _ := root.find("$schema").scalar() // any other type names no schema
	return root.find("mcp") != nil && strings.Contains(schema+filepath.Base(root.source.path), "opencode") ||
		root.find("mcp", "servers") == nil && hasEntryWith(root.find("mcp"), "type", "command", "url")
}

func isGemini(root *node) bool {
	dir, name := filepath.Split(root.source.path)
	return filepath.Base(dir) == ".gemini" || strings.Contains(strings.ToLower(name), "gemini") ||
		name == "settings.json" && root.find("mcpServers") != nil || hasEntryWith(root.find("mcpServers"), "httpUrl", "trust")
}

// readCompanions parses those of a host's other files that exist, and watches all of
// them. A path may start with ~.
func (f *file) readCompanions(paths ...string) (roots []*node, err error) {
	var seen []string
	for _, path := range paths {
		path = resolvePath(f.workspace, path)
		if path == f.root.source.path || slices.Contains(seen, path) {
			continue
		}
		seen, f.config.Sources = append(seen, path), append(f.config.Sources, path)
		if info, statErr := os.Stat(path); errors.Is(statErr, fs.ErrPermission) { // as for a service's home directory
			f.addNotice(f.root, "any tool rules in %s are ignored: %w", path, fs.ErrPermission)
		} else if statErr == nil && info.Size() > 0 {
			root, parseErr := parseFile(path)
			roots, err = append(roots, root), errors.Join(err, parseErr)
		}
	}
	return roots, err
}

// addUserSettings puts the host's user-level files below the config file, as the host does.
func (f *file) addUserSettings(paths ...string) error {
	roots, err := f.readCompanions(paths...)
	f.layers = append(roots, f.layers...)
	return err
}

// findSetting returns the value at a key path in the layer of highest precedence that has it, or nil.
func (f *file) findSetting(path ...string) (value *node) {
	for _, settings := range f.layers {
		value = cmp.Or(settings.find(path...), value)
	}
	return value
}

// findUserConfigDir returns where hosts that follow the XDG layout keep the user's settings.
func findUserConfigDir() string { return cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config") }

// describeSource names the key n, and its file unless that is the config file.
func (f *file) describeSource(n *node) string {
	if n.source == f.root.source {
		return n.keyPath()
	}
	return n.keyPath() + " in " + n.source.path
}

// disableIfListed disables e if one of lists has its key.
func (e *Entry) disableIfListed(lists ...*node) error {
	for _, list := range lists {
		keys, err := list.scalars()
		if err != nil {
			return err
		}
		e.Disabled = e.Disabled || slices.Contains(keys, e.Key)
	}
	return nil
}
