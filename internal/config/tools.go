package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ToolFilter is a host's restriction of an entry's tools. The last rule that matches
// a name decides, and a name that none matches is allowed.
type ToolFilter struct {
	// Source names the host's key.
	Source string
	Rules  []ToolRule
	// Sanitized says that the host replaces a name's punctuation with _ before matching.
	Sanitized bool
}

// ToolRule allows or denies the tools that match a pattern with * and ?.
type ToolRule struct {
	Pattern string
	Allow   bool
}

// The keys of an entry that list tools, in all the hosts' spellings, folded.
var (
	allowlistKeys = []string{"includetools", "enabledtools", "allowedtools", "tools"}
	denylistKeys  = []string{"excludetools", "disabledtools", "blockedtools", "deniedtools", "disallowedtools"}
)

// isToolList reports whether an entry's member restricts tools. "tools" does so only
// as a list of names: as an object it holds approval settings, and manifests list
// objects in it.
func isToolList(member *node) bool {
	key := Fold(member.key)
	if key == "tools" {
		return member.kind() == arrayNode && !slices.ContainsFunc(member.children, func(n *node) bool { return n.kind() == objectNode })
	}
	return member.kind() != nullNode && (slices.Contains(allowlistKeys, key) || slices.Contains(denylistKeys, key))
}

// readToolList adds the filter of a member for which isToolList holds.
func (e *Entry) readToolList(list *node) error {
	if list.kind() != arrayNode {
		return list.errorf("an array is needed here, with a string for each tool")
	}
	names, err := list.scalars()
	filter, isAllowlist := ToolFilter{Source: list.key}, slices.Contains(allowlistKeys, Fold(list.key))
	filter.addRules("", "*", !isAllowlist)
	for _, name := range names {
		name, _, _ = strings.Cut(name, "(") // Gemini CLI allows name(arguments)
		filter.addRules("", strings.TrimSpace(name), isAllowlist)
	}
	e.addToolFilter(filter)
	return err
}

// addToolFilter keeps filter if it can deny a tool.
func (e *Entry) addToolFilter(filter ToolFilter) {
	if first := slices.IndexFunc(filter.Rules, func(rule ToolRule) bool { return !rule.Allow }); first >= 0 {
		filter.Rules = filter.Rules[first:]
		e.ToolFilters = append(e.ToolFilters, filter)
	}
}

// addRules adds the rules on bare tool names that are equivalent to pattern, which
// the host matches against prefix followed by the name.
func (f *ToolFilter) addRules(prefix, pattern string, allow bool) {
	for _, rest := range stripPrefix(pattern, prefix) {
		if rest == "*" {
			f.Rules = nil // all earlier rules are overridden
		}
		f.Rules = append(f.Rules, ToolRule{rest, allow})
	}
}

// stripPrefix returns the suffixes of pattern that can remain after it has matched
// prefix. It runs the pattern as an NFA whose states are byte offsets.
func stripPrefix(pattern, prefix string) (suffixes []string) {
	active := make([]bool, len(pattern)+1)
	active[0] = true
	for _, char := range []byte(prefix) {
		next := make([]bool, len(active))
		for i, token := range []byte(pattern) {
			switch {
			case !active[i]:
			case token == '*':
				next[i], active[i+1] = true, true
			case token == '?' || token == char:
				next[i+1] = true
			}
		}
		active = next
	}
	for i := range len(pattern) {
		if active[i] {
			suffixes = append(suffixes, pattern[i:])
		}
	}
	return suffixes
}

var unsafeInHostName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// sanitizeName returns a server's key as hosts put it into qualified tool names.
func sanitizeName(key string) string { return unsafeInHostName.ReplaceAllString(key, "_") }

// Compile returns a function that reports whether f allows a tool, without allocating.
// A rule that denies matches in any letter case, as some servers look names up so.
func (f ToolFilter) Compile() func(name []byte) bool {
	wildcards := []string{`\*`, ".*", `\?`, "."}
	if f.Sanitized {
		wildcards = append(wildcards, "_", `[^A-Za-z0-9-]`)
	}
	replacer := strings.NewReplacer(append(wildcards, `\\`, `\\`)...)
	// Consecutive rules with the same effect share one expression.
	type group struct {
		patterns *regexp.Regexp
		allow    bool
	}
	var groups []group
	var pending []string
	for i, rule := range f.Rules {
		pending = append(pending, replacer.Replace(regexp.QuoteMeta(rule.Pattern)))
		if i+1 < len(f.Rules) && f.Rules[i+1].Allow == rule.Allow {
			continue
		}
		flags := "(?si)"
		if rule.Allow {
			flags = "(?s)"
		}
		groups, pending = append(groups, group{regexp.MustCompile(flags + "^(?:" + strings.Join(pending, "|") + ")$"), rule.Allow}), nil
	}
	return func(name []byte) bool {
		for _, g := range slices.Backward(groups) {
			if g.patterns.Match(name) {
				return g.allow
			}
		}
		return true
	}
}

// String describes f, as in "includeTools: only a, b" or "excludeTools: not c".
func (f ToolFilter) String() string {
	var text strings.Builder
	for i, rule := range f.Rules {
		switch {
		case i == 0 && rule.Pattern == "*" && len(f.Rules) == 1:
			text.WriteString(" no tools")
			continue
		case i == 0 && rule.Pattern == "*":
			continue
		case i == 1 && f.Rules[0].Pattern == "*" && rule.Allow:
			text.WriteString(" only")
		case i == 0:
			text.WriteString(" not")
		case rule.Allow == f.Rules[i-1].Allow:
			text.WriteString(",")
		case rule.Allow:
			text.WriteString("; but")
		default:
			text.WriteString("; not")
		}
		fmt.Fprintf(&text, " %q", rule.Pattern)
	}
	return f.Source + ":" + text.String()
}
