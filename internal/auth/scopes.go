package auth

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/glob"
)

const separator = core.NameSeparator

// requirement is met by any one of its scopes. Clients are told to request the first,
// so broader scopes that imply it follow it.
type requirement []string

type scopeRules struct {
	oauth   []requirement
	servers []serverRule
	tools   []toolRule
}

type serverRule struct {
	name        string
	requirement requirement
}

type toolRule struct {
	glob        *regexp.Regexp
	requirement requirement
}

// scopeToken is the grammar of RFC 6749, section 3.3.
var scopeToken = regexp.MustCompile(`^[!#-\[\]-~]+$`)

func parseScopeRules(opts Options) (*scopeRules, error) {
	r := new(scopeRules)
	for _, text := range opts.Scopes {
		requirements, err := parseRequirements(text)
		if err != nil {
			return nil, fmt.Errorf("--oauth-scope %q: %w", text, err)
		}
		r.oauth = append(r.oauth, requirements...)
	}
	for _, text := range opts.ServerScopes {
		name, requirements, err := parseRule(text)
		if err != nil {
			return nil, fmt.Errorf("--server-scope %q is not NAME=SCOPE: %w", text, err)
		}
		if strings.ContainsAny(name, "*?/") {
			return nil, fmt.Errorf("--server-scope %q is not NAME=SCOPE", text)
		}
		for _, n := range requirements {
			r.servers = append(r.servers, serverRule{name, n})
		}
	}
	for _, text := range opts.ToolScopes {
		pattern, requirements, err := parseRule(text)
		if err != nil {
			return nil, fmt.Errorf("--tool-scope %q is not GLOB=SCOPE: %w", text, err)
		}
		// Some servers look a tool up without regard to case.
		compiled, err := glob.Compile([]string{pattern}, "(?si)")
		if err != nil {
			return nil, fmt.Errorf("--tool-scope: %w", err)
		}
		for _, n := range requirements {
			r.tools = append(r.tools, toolRule{compiled, n})
		}
	}
	return r, nil
}

func parseRule(text string) (subject string, requirements []requirement, err error) {
	subject, scopes, _ := strings.Cut(text, "=")
	requirements, err = parseRequirements(scopes)
	return strings.TrimSpace(subject), requirements, err
}

// MCP keeps this scope out of challenges and metadata, where every need appears.
var errOfflineAccess = errors.New("offline_access asks an issuer for a refresh token, and is not for a server to require; leave it out")

// parseRequirements reads a list such as "files:read|files:admin, profile".
func parseRequirements(text string) ([]requirement, error) {
	var requirements []requirement
	for _, field := range splitScopes(text) {
		n := requirement(strings.Split(field, "|"))
		if slices.ContainsFunc(n, func(scope string) bool { return !scopeToken.MatchString(scope) }) {
			return nil, fmt.Errorf("%q is not a scope", field)
		}
		if slices.Contains(n, "offline_access") {
			return nil, errOfflineAccess
		}
		requirements = append(requirements, n)
	}
	if requirements == nil {
		return nil, errors.New("no scope is named")
	}
	return requirements, nil
}

func splitScopes(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// forEachRequirement visits what a request to an endpoint needs, and a call of tool there if
// that is not nil.
func (r *scopeRules) forEachRequirement(oauth bool, at endpoint, tool []byte, visit func(requirement)) {
	if oauth {
		for _, n := range r.oauth {
			visit(n)
		}
	}
	for _, rule := range r.servers {
		if at.reachesAllServers() || strings.EqualFold(rule.name, string(at.server)) {
			visit(rule.requirement)
		}
	}
	for _, rule := range r.tools {
		if tool != nil && rule.matches(at, tool) {
			visit(rule.requirement)
		}
	}
}

func (r *scopeRules) isSatisfied(granted []string, oauth bool, at endpoint, tool []byte) bool {
	allowed := true
	r.forEachRequirement(oauth, at, tool, func(n requirement) {
		allowed = allowed && slices.ContainsFunc(n, func(scope string) bool { return slices.Contains(granted, scope) })
	})
	return allowed
}

// listRequired returns every scope for a client to request, so that one
// authorization is enough. Those of the tool come last.
func (r *scopeRules) listRequired(at endpoint, tool []byte) (scopes []string) {
	r.forEachRequirement(true, at, tool, func(n requirement) {
		if !slices.Contains(scopes, n[0]) {
			scopes = append(scopes, n[0])
		}
	})
	return scopes
}

var nameBufferPool = sync.Pool{New: func() any { return new([]byte) }}

// matches tries both names of a tool, NAME__tool and tool, so that no endpoint
// is a way to bypass a rule. A name that a lax server could take for another
// matches every rule.
func (rule toolRule) matches(at endpoint, tool []byte) bool {
	if len(tool) > maxToolName || len(bytes.TrimSpace(tool)) < len(tool) || bytes.ContainsFunc(tool, isInvisible) {
		return true
	}
	if len(at.server) > 0 {
		full := nameBufferPool.Get().(*[]byte)
		defer nameBufferPool.Put(full)
		*full = append(append(append(buffer.Reset(*full), at.server...), separator...), tool...)
		tool = *full
	}
	for !rule.glob.Match(tool) {
		// The server's name may itself hold the separator, or end in half of it.
		i := bytes.Index(tool, []byte(separator))
		if i < 0 {
			return false
		}
		if rule.glob.Match(tool[i+len(separator):]) {
			break
		}
		tool = tool[i+1:]
	}
	return true
}

// maxToolName bounds the work of matching. MCP allows names of 128 characters.
const maxToolName = 512

func isInvisible(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }
