package toolselect

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// mention is an occurrence of a tool's name in a text.
type mention struct {
	tool          *Tool
	before, after string
}

// isNameRune reports whether r can be part of a tool's name. A slash can, so
// that a path's last element is not taken for one.
func isNameRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-./", r)
}

// isCompoundName reports whether name has several words, and so is unlikely to occur in prose.
func isCompoundName(name string) bool { return len(splitWords(name)) > 1 }

// findMention returns the first mention of the only tool that text names, ignoring
// case. Compound names take precedence; with compoundOnly no others count.
func findMention(text string, tools []*Tool, compoundOnly bool) (mention, bool) {
	byName := make(map[string]*Tool, len(tools))
	for _, tool := range tools {
		byName[strings.ToLower(tool.Name)] = tool
	}
	for _, tool := range tools { // of names that differ only in case, the exact one wins
		byName[tool.Name] = tool
	}
	var compound, simple []mention
	seen := map[*Tool]bool{}
	offset := 0
	for token := range strings.FieldsFuncSeq(text, func(r rune) bool { return !isNameRune(r) }) {
		start := offset + strings.Index(text[offset:], token)
		offset = start + len(token)
		name := strings.TrimRight(token, ".-")
		tool := byName[name]
		if tool == nil {
			tool = byName[strings.ToLower(name)]
		}
		if tool == nil || seen[tool] {
			continue
		}
		seen[tool] = true
		found := mention{tool, text[:start], text[start+len(name):]}
		if isCompoundName(tool.Name) {
			compound = append(compound, found)
		} else if !compoundOnly {
			simple = append(simple, found)
		}
	}
	if compound == nil {
		compound = simple
	}
	if len(compound) != 1 {
		return mention{}, false
	}
	return compound[0], true
}

// inferCall returns the call that a sentence probably means, which is never Ready.
func inferCall(found mention, in Input) Selection {
	if in.object == nil {
		in.object = found.tool.Input.inferArguments(found)
	}
	next := Selection{Tool: found.tool, isToolInferred: true}.addArguments(in).requireConfirmation("")
	if next.State == NeedsArguments {
		next.Arguments = nil // or an exact reply would run the tool with them, unconfirmed
	}
	return next
}

const (
	quotedPattern = "\"[^\"]*\"|`[^`]*`|“[^”]*”|\\B'[^']*'\\B"
	// maxInferenceLength bounds the text in which arguments are looked for.
	maxInferenceLength = 64 << 10
)

var (
	quotedText  = regexp.MustCompile(quotedPattern)
	inlinePair  = regexp.MustCompile(`([\pL\pN_-]+)\s*(?:=|:\s)\s*(` + quotedPattern + `|[^\s,;)]+)`)
	number      = regexp.MustCompile(`-?\b\d+(?:\.\d+)?\b`)
	pathOrURL   = regexp.MustCompile(`[^\s(]*[/\\]\S*|\b[\w-]+\.[A-Za-z]\w*\b`)
	connectives = strings.Fields("tool skill on with for in at to of the using about called named")
)

// inferArguments returns the object that the text around a mention probably gives.
func (s *Schema) inferArguments(found mention) []byte {
	// Quotes around the name are not those of a value.
	before, after := strings.TrimRight(found.before, "`\"'“*"), strings.TrimLeft(found.after, "`\"'”*")
	text := before + " " + after
	if len(text) > maxInferenceLength {
		return emptyObject
	}
	if start, end := strings.IndexByte(text, '{'), strings.LastIndexByte(text, '}'); start >= 0 && start < end {
		if object, err := jsonrpc.Validate([]byte(text[start : end+1])); err == nil {
			return object
		}
	}
	var members []jsonrpc.Member
	for _, match := range inlinePair.FindAllStringSubmatch(text, -1) {
		if name := match[1]; s.findProperty(name) != nil && !hasKey(members, name) {
			members = append(members, newMember(name, s.convertValue(name, trimValue(match[2]))))
			text, after = strings.Replace(text, match[0], "", 1), strings.Replace(after, match[0], "", 1)
		}
	}
	missing := s.listMissing(jsonrpc.Object(members...))
	for i, value := range s.inferValues(missing, text, after) {
		members = append(members, newMember(missing[i], s.convertValue(missing[i], trimValue(value))))
	}
	return jsonrpc.Object(members...)
}

// inferValues returns a value for each of the named properties, in order, or nil.
// after is the part of text that follows the tool's name.
func (s *Schema) inferValues(names []string, text, after string) []string {
	patterns := []*regexp.Regexp{quotedText, pathOrURL}
	if !slices.ContainsFunc(names, func(name string) bool { return s.allowsType(name, "string") }) {
		patterns = []*regexp.Regexp{number}
	}
	for _, pattern := range patterns {
		if values := pattern.FindAllString(text, len(names)+1); len(values) == len(names) {
			return values
		}
	}
	if len(names) != 1 || !s.allowsType(names[0], "string") {
		return nil
	}
	after = strings.TrimLeft(after, ":, \t\r\n")
	for {
		word, rest := cutFirstWord(after)
		if word != names[0] && !slices.Contains(connectives, strings.ToLower(word)) || word == "" {
			break
		}
		after = rest
	}
	after = strings.TrimSuffix(trimValue(after), "please")
	if trimValue(after) == "" {
		return nil
	}
	return []string{after}
}

// trimValue removes a value's quotes, or else the punctuation of the sentence that it ends.
func trimValue(value string) string {
	if value != "" && quotedText.FindString(value) == value {
		runes := []rune(value)
		return string(runes[1 : len(runes)-1])
	}
	value = strings.TrimRight(value, ",;!?) \t\r\n")
	if trimmed, ok := strings.CutSuffix(value, "."); ok && trimmed != "" && !strings.ContainsAny(trimmed[len(trimmed)-1:], "./") {
		return trimmed // "." and ".." are paths
	}
	return value
}
