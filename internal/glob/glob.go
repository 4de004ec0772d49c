// Package glob matches tool names against patterns with *, ? and [a-z]. Those of
// package path will not do: their * stops at a slash, which tool names may hold.
package glob

import (
	"fmt"
	"regexp"
	"strings"
)

// tokens finds character classes and single characters.
var tokens = regexp.MustCompile(`(?s)\[[^\]]+\]|.`)

// Compile returns one expression for all the globs, or nil if there are none.
// The flags are those of package regexp, such as "(?si)".
func Compile(globs []string, flags string) (*regexp.Regexp, error) {
	if len(globs) == 0 {
		return nil, nil
	}
	patterns := make([]string, len(globs))
	for i, glob := range globs {
		patterns[i] = tokens.ReplaceAllStringFunc(strings.TrimSpace(glob), translateToken)
		if _, err := regexp.Compile(patterns[i]); err != nil || patterns[i] == "" || strings.ContainsAny(glob, "{}|") {
			return nil, fmt.Errorf("%q is not a glob: write a tool's name, with *, ? or [a-z] for the parts that vary", glob)
		}
	}
	return regexp.Compile(flags + "^(?:" + strings.Join(patterns, "|") + ")$")
}

func translateToken(token string) string {
	switch {
	case token == "*":
		return ".*"
	case token == "?":
		return "."
	case strings.HasPrefix(token, "[!"):
		return "[^" + token[2:]
	case token[0] == '[':
		return token
	}
	return regexp.QuoteMeta(token)
}
