package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Kind says how an entry is reached.
type Kind string

// The kinds of entry.
const (
	Stdio Kind = "stdio"
	HTTP  Kind = "http" // MCP over Streamable HTTP or HTTP+SSE
	A2A   Kind = "a2a"
)

// kinds maps each host's spelling of a type, folded, to its kind.
var kinds = map[string]Kind{
	"stdio": Stdio, "local": Stdio,
	"http": HTTP, "streamablehttp": HTTP, "streamable": HTTP, "sse": HTTP, "remote": HTTP,
	"a2a": A2A,
}

// Entry is one server or agent.
type Entry struct {
	Position string
	// Key is the entry's name in the file, and Name the form of it that is safe
	// in a URL and in a tool's name.
	Key, Name string
	// Disabled entries are not read any further.
	Disabled bool
	// Err is why the entry cannot be used, or nil.
	Err error
	Target
	// ToolFilters are the host's restrictions. A tool must pass all of them.
	ToolFilters []ToolFilter
	// Settings are those under the entry's "bridge".
	Settings []Setting

	// secrets are the values that came from variables and files.
	secrets []string
}

// Target is what an entry runs, or connects to.
type Target struct {
	Kind    Kind
	Command []string
	Env     map[string]string
	Dir     string
	URL     string
	Header  http.Header
	// SSE says that the type names the HTTP+SSE transport.
	SSE bool
}

// entryKeys holds the members of an entry, whatever their host calls them.
type entryKeys struct {
	disabled, enabled, transportType   *node
	command, args, cwd                 *node
	env, envFile, envVars              *node
	url, headers, envHeaders, tokenVar *node
	toolLists, ignored                 []*node
}

// inertKeys, folded, are labels and approval settings: they do not change what runs.
var inertKeys = []string{
	"name", "title", "description", "icon", "version", "gallery", "source", "metadata", "tags", "note", "notes", "required",
	"trust", "alwaysallow", "autoapprove", "tools", "defaulttoolsapprovalmode", "supportsparalleltoolcalls", "remoteconfigured", "bridge",
}

// collectKeys adds the members of object. Of two spellings of a key, the first here wins.
func (k *entryKeys) collectKeys(object *node) error {
	members, err := object.members()
	if err != nil {
		return err
	}
	fields := []struct {
		target    **node
		spellings []string
	}{
		{&k.disabled, []string{"disabled"}}, {&k.enabled, []string{"enabled"}},
		{&k.transportType, []string{"type", "transportType", "transport"}},
		{&k.command, []string{"command"}}, {&k.args, []string{"args"}}, {&k.cwd, []string{"cwd"}},
		{&k.env, []string{"env", "environment"}}, {&k.envFile, []string{"envFile"}}, {&k.envVars, []string{"env_vars"}},
		{&k.url, []string{"httpUrl", "url", "serverUrl"}}, {&k.headers, []string{"http_headers", "headers"}},
		{&k.envHeaders, []string{"env_http_headers"}}, {&k.tokenVar, []string{"bearer_token_env_var"}},
	}
	// Cline nests the keys in "transport", and Zed's older form in "command".
	var nested []*node
	for _, field := range fields {
		for _, spelling := range field.spellings {
			member, err := object.findUnique(spelling)
			switch {
			case err != nil:
				return err
			case member.kind() == objectNode && (spelling == "transport" || spelling == "command"):
				nested = append(nested, member)
			case member.kind() == scalarNode && member.text == "": // forms save unused fields so
			case member == nil || *field.target != nil:
				continue
			default:
				*field.target = member
			}
			members = slices.DeleteFunc(members, func(other *node) bool { return other == member })
		}
	}
	for _, member := range members {
		switch {
		case isToolList(member):
			k.toolLists = append(k.toolLists, member)
		case Fold(member.key) == "path" && Fold(object.key) == "command" && k.command == nil:
			k.command = member
		case !isComment(member) && !slices.Contains(inertKeys, Fold(member.key)):
			k.ignored = append(k.ignored, member)
		}
	}
	for _, object := range nested {
		err = errors.Join(err, k.collectKeys(object))
	}
	return err
}

// readEntry returns an error only for the keys outside the host's entry; see [Load].
func (f *file) readEntry(server *node) (e Entry, err error) {
	e = Entry{Position: server.position(), Key: server.key, Name: deriveName(server.key), Disabled: server.kind() == nullNode}
	if f.host.restrict != nil {
		if err := f.host.restrict(f, &e); err != nil {
			return e, err
		}
	}
	if e.Disabled {
		return e, nil
	}
	x := f.newExpander()
	x.syntax = f.host.syntax
	e.Err = e.readHostKeys(server, x)
	e.secrets = x.secrets
	if e.Err == nil && !e.Disabled {
		e.Settings, err = x.appendSettings(nil, server)
	}
	return e, err
}

func (e *Entry) readHostKeys(server *node, x *expander) (err error) {
	var keys entryKeys
	if err := keys.collectKeys(server); err != nil {
		return err
	}
	e.Disabled, err = keys.isDisabled()
	if err != nil || e.Disabled {
		return err
	}
	if keys.command == nil && keys.url == nil && server.parent.key == "context_servers" {
		e.Disabled = true
		x.file.addNotice(server, "the entry is left out: only Zed can run the server of a Zed extension")
		return nil
	}
	for _, member := range keys.ignored {
		x.file.reportIgnored(member)
	}
	for _, list := range keys.toolLists {
		if err := e.readToolList(list); err != nil {
			return err
		}
	}
	if err := e.readEnv(&keys, x); err != nil {
		return err
	}
	e.Kind, err = keys.inferKind(server)
	if err != nil {
		return err
	}
	if e.Kind == Stdio {
		return e.readCommand(&keys, x)
	}
	e.Env = nil // it served only as variables
	return e.readURL(&keys, x)
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]+|__+`)

// deriveName returns the [Entry.Name] of a key.
func deriveName(key string) string {
	name := strings.Trim(unsafeInName.ReplaceAllString(key, "-"), "-_")
	if strings.ContainsFunc(key, func(r rune) bool { return r > '~' }) || name == "" {
		// Two non-ASCII keys must not get the same name.
		sum := sha256.Sum256([]byte(key))
		return fmt.Sprintf("%s-%x", cmp.Or(name, "server"), sum[:3])
	}
	return name
}

func (k *entryKeys) isDisabled() (bool, error) {
	disabled, err := k.disabled.boolean(false)
	if disabled || err != nil {
		return disabled, err
	}
	enabled, err := k.enabled.boolean(true)
	return !enabled && err == nil, err
}

func (k *entryKeys) inferKind(server *node) (Kind, error) {
	text, err := k.transportType.scalar()
	kind := kinds[Fold(text)]
	switch {
	case err != nil:
		return "", err
	case text != "" && kind == "":
		return "", k.transportType.errorf("the type must be stdio, http, sse or a2a")
	case kind == "" && k.command != nil && k.url != nil:
		return "", server.errorf(`it has both a "command" and a "url"; remove one, or add a "type"`)
	case kind == "" && k.command == nil && k.url == nil:
		return "", server.errorf(`it needs a "command" or a "url"`)
	case kind == Stdio && k.command == nil:
		return "", server.errorf(`its type needs a "command"`)
	case kind != "" && kind != Stdio && k.url == nil:
		return "", server.errorf(`its type needs a "url"`)
	case k.command != nil:
		return cmp.Or(kind, Stdio), nil
	}
	return cmp.Or(kind, HTTP), nil
}
