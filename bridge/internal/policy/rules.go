package policy

import (
	"bytes"
	"errors"
	"regexp"
	"unicode"
	"unicode/utf8"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/glob"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// policyRules checks tools. Each method returns why it rejects one, or "".
type policyRules struct {
	allow, deny *regexp.Regexp // nil if there are no globs
	prefix      string
	readOnly    bool
	filter      func(name []byte) string
}

func newPolicyRules(options Options) (*policyRules, error) {
	allow, allowErr := glob.Compile(options.Allow, "(?s)")
	// Some servers look a tool up without regard to case.
	deny, denyErr := glob.Compile(options.Deny, "(?si)")
	return &policyRules{allow, deny, options.Prefix, options.ReadOnly, options.Filter}, errors.Join(allowErr, denyErr)
}

func (r *policyRules) checkName(name []byte) string {
	switch {
	case len(name) == 0 || len(bytes.TrimSpace(name)) != len(name) || bytes.ContainsFunc(name, isUnsafeInName):
		return "its name is empty, has surrounding whitespace, or has control characters"
	case r.deny != nil && r.matchesEitherName(r.deny, name):
		return "--deny-tool matches it"
	case r.allow != nil && !r.matchesEitherName(r.allow, name):
		return "no --allow-tool matches it"
	case r.filter != nil:
		return r.filter(name)
	}
	return ""
}

// isUnsafeInName reports the characters that parsers drop, stop at or replace.
func isUnsafeInName(r rune) bool {
	return r == utf8.RuneError || unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Cf, r)
}

func (r *policyRules) matchesEitherName(globs *regexp.Regexp, name []byte) bool {
	if matched := globs.Match(name); matched || r.prefix == "" {
		return matched
	}
	s := core.AcquireScratch()
	defer core.ReleaseScratch(s)
	s.Value = append(append(s.Value, r.prefix...), name...)
	return globs.Match(s.Value)
}

// checkDefinition takes nil for a tool that the server does not list.
func (r *policyRules) checkDefinition(tool *core.Entry) string {
	if r.readOnly && (tool == nil || !jsonrpc.IsTrue(jsonrpc.Get(tool.Raw, "annotations", "readOnlyHint"))) {
		return "--read-only is set, and the server does not list it with readOnlyHint"
	}
	return ""
}
