// Package config reads the MCP server lists of the major hosts as those hosts read
// them, and the bridge's own settings within them. All formats share one reader
// and one [Entry] type; hosts.go has the table of their differences.
//
// No error or notice repeats a value from a file, since any of them may be a secret.
package config

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// Config is the contents of one or more files, with variables expanded.
type Config struct {
	// Paths are the absolute paths of the files.
	Paths []string
	// Settings are those under "bridge" at the top of each file.
	Settings []Setting
	// Entries are in the files' order.
	Entries []Entry
	// Sources are Paths and every other file that was read, or would be if it existed.
	Sources []string
	// Notices describe what is ignored although a host would act on it.
	Notices []string
}

// Setting is a member of a "bridge" object. Its meaning is up to the caller.
type Setting struct {
	Position string // FILE:LINE:COLUMN: KEY.PATH
	Name     string
	Values   []string
	List     bool // it was written as an array

	workspace string
}

// ResolvePath returns a value that names a file as an absolute path.
func (s Setting) ResolvePath(value string) string { return resolvePath(s.workspace, value) }

// file is the state of reading one config file.
type file struct {
	config    *Config
	root      *node
	host      *host
	workspace string
	// project is the chosen member of Claude Code's "projects", or nil.
	project *node
	// layers are the objects that can restrict servers and tools, in rising order of
	// precedence: the host's other settings files, and root.
	layers []*node
	// enablement and policyRules are from Gemini CLI's files of those names.
	enablement, policyRules []*node
	lookupEnv               func(string) (string, bool)
}

// Load reads files. An error in the host's keys of one entry is that entry's Err.
// Any other, which includes any in the bridge's own keys, fails the load.
//
// A non-empty projectDir is the workspace of every file, and selects the project
// in a file that has several.
func Load(paths []string, projectDir string) (_ *Config, err error) {
	if projectDir != "" {
		projectDir, err = filepath.Abs(projectDir)
		if err != nil {
			return nil, err
		}
	}
	config := new(Config)
	for _, path := range paths {
		err = errors.Join(err, config.addFile(path, projectDir))
	}
	if err != nil {
		return nil, err
	}
	return config, nil
}

func (c *Config) addFile(path, projectDir string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	c.Paths, c.Sources = append(c.Paths, path), append(c.Sources, path)
	f := &file{config: c, workspace: cmp.Or(projectDir, findWorkspace(path)), lookupEnv: os.LookupEnv}
	f.root, err = parseFile(path)
	if err != nil {
		return err
	}
	if _, err := f.root.members(); err != nil {
		return err
	}
	c.Settings, err = f.newExpander().appendSettings(c.Settings, f.root)
	if err != nil {
		return err
	}
	f.host, f.layers = detectHost(f.root), []*node{f.root}
	if f.host.prepare != nil {
		if err := f.host.prepare(f); err != nil {
			return err
		}
	}
	for _, keyPath := range f.host.ignoredKeys {
		f.reportIgnored(f.root.find(keyPath...))
	}
	servers, err := f.listServers()
	for _, server := range servers {
		err = errors.Join(err, f.addEntry(server))
	}
	return err
}

// listServers returns the node of each entry, in the file's order.
func (f *file) listServers() (servers []*node, err error) {
	var lists []*node
	for _, keyPath := range f.host.lists {
		list, err := f.root.find(keyPath[:len(keyPath)-1]...).findUnique(keyPath[len(keyPath)-1])
		if err != nil {
			return nil, err
		}
		if list != nil {
			lists = append(lists, list)
		}
	}
	slices.SortFunc(lists, func(a, b *node) int { return a.offset - b.offset })
	projectServers, err := f.project.find("mcpServers").members()
	switch {
	case err != nil:
		return nil, err
	case len(lists) > 0 || len(projectServers) > 0:
	case len(f.listOtherProjects()) > 0:
		return nil, f.describeOtherProjects()
	default:
		return nil, f.root.errorf(`there is no "mcpServers", "servers", "context_servers", "mcp" or [mcp_servers] with servers in it`)
	}
	for _, list := range lists {
		members, listErr := list.members()
		servers, err = append(servers, members...), errors.Join(err, listErr)
	}
	// As in Claude Code, a project's server replaces the user's of the same name.
	servers = slices.DeleteFunc(servers, func(server *node) bool {
		return slices.ContainsFunc(projectServers, func(other *node) bool { return other.key == server.key })
	})
	return slices.DeleteFunc(append(servers, projectServers...), isComment), err
}

func (f *file) addEntry(server *node) error {
	entries := f.config.Entries
	entry, err := f.readEntry(server)
	other := slices.IndexFunc(entries, func(other Entry) bool { return other.Name == entry.Name && !other.Disabled })
	if other >= 0 && !entry.Disabled {
		err = server.errorf(`its name in URLs, %q, is taken by %s; rename one`, entry.Name, entries[other].Position)
	}
	f.config.Entries = append(f.config.Entries, entry)
	return err
}

// addNotice adds a message about n to the config's Notices.
func (f *file) addNotice(n *node, format string, args ...any) {
	f.config.Notices = append(f.config.Notices, n.errorf(format, args...).Error())
}

// reportIgnored adds a notice for a key that the bridge does not act on, unless its value is empty.
func (f *file) reportIgnored(n *node) {
	if !n.isEmpty() {
		f.addNotice(n, "the key is ignored")
	}
}

var commentKey = regexp.MustCompile(`(?i)^[/#_$]|comment`)

// isComment reports a member such as "//": "...", which stands for a comment.
func isComment(member *node) bool {
	return member.kind() != objectNode && commentKey.MatchString(member.key)
}

// hostDirectories are where hosts keep their files within a project.
var hostDirectories = []string{".vscode", ".cursor", ".gemini", ".roo", ".codex", ".zed", ".opencode", ".windsurf", ".cline", ".claude"}

// findWorkspace returns the directory of the project that a file belongs to.
func findWorkspace(path string) string {
	dir := filepath.Dir(path)
	if slices.Contains(hostDirectories, filepath.Base(dir)) {
		return filepath.Dir(dir)
	}
	return dir
}

// isPolicyKey reports the bridge's keys that would guard nothing if taken for another
// program's. "readOnly" is too common a word to be claimed in every spelling.
func isPolicyKey(key string) bool {
	return key == "read-only" || Fold(key) == "allowtool" || Fold(key) == "denytool"
}

// appendSettings appends the members of parent's "bridge" object, in which variables
// have the standard syntax whatever the host.
func (x *expander) appendSettings(settings []Setting, parent *node) ([]Setting, error) {
	if i := slices.IndexFunc(parent.children, func(member *node) bool { return isPolicyKey(member.key) }); i >= 0 {
		return nil, parent.children[i].errorf(`this key belongs in a "bridge" object`)
	}
	object, err := parent.findUnique("bridge")
	if err != nil {
		return nil, err
	}
	members, err := object.members()
	if err != nil {
		return nil, err
	}
	x.syntax = standardSyntax
	for _, member := range members {
		setting := Setting{Position: member.position(), Name: member.key, List: member.kind() == arrayNode, workspace: x.file.workspace}
		setting.Values, err = x.expandAll(member)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(settings, func(other Setting) bool { return Fold(other.Name) == Fold(setting.Name) }); i >= 0 {
			return nil, member.errorf("the key is repeated; it is also at %s", settings[i].Position)
		}
		settings = append(settings, setting)
	}
	return settings, nil
}
