package toolselect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

const (
	// A prompt describes maxMatchingTools that match the message or, if none
	// does, maxDescribedTools. It names maxNamedTools more.
	maxMatchingTools, maxDescribedTools, maxNamedTools = 5, 20, 50
	// maxQueryLength bounds the text by which tools are ranked.
	maxQueryLength = 4 << 10
)

// isHelpRequest reports whether text asks for a description of all tools, or of one of tools.
func isHelpRequest(text string, tools []*Tool) bool {
	if word, rest := cutFirstWord(text); strings.EqualFold(word, "help") && rest != "" {
		return slices.ContainsFunc(tools, func(t *Tool) bool { return t.Name == rest })
	}
	switch normalizePhrase(text) {
	case "help", "/help", "list tools", "list your tools", "list skills", "what can you do", "what tools do you have":
		return true
	}
	return text == "?"
}

// formatHelp describes the tools that best match query, each with an example message.
func formatHelp(introduction string, tools []*Tool, query string) string {
	ranked, matchCount := rankTools(tools, query)
	describedCount := min(len(ranked), maxDescribedTools)
	switch {
	case isHelpRequest(query, nil) && introduction == "":
	case isHelpRequest(query, tools) && introduction == "": // it names a tool, which ranks first
		describedCount = 1
	case matchCount > 0:
		describedCount = min(matchCount, maxMatchingTools)
	}
	var help strings.Builder
	help.WriteString(introduction + "To call a tool, send a message like its example, with your own values.\n")
	for _, tool := range ranked[:describedCount] {
		summary, _, _ := strings.Cut(strings.TrimSpace(tool.Description()), "\n")
		fmt.Fprintf(&help, "\n%s\n  Example: %s", strings.TrimSuffix(fmt.Sprintf("%s: %.300s", tool.Name, summary), ": "), tool.ExampleMessage())
		if optional := tool.Input.listOptional(); optional != nil {
			fmt.Fprintf(&help, "\n  Optional arguments: %.300s", strings.Join(optional, ", "))
		}
	}
	if others := ranked[describedCount:]; len(others) > 0 {
		var names []string
		for _, tool := range others[:min(len(others), maxNamedTools)] {
			names = append(names, tool.Name)
		}
		if len(others) > maxNamedTools {
			names = append(names, fmt.Sprintf("and %d more in the agent card", len(others)-maxNamedTools))
		}
		fmt.Fprintf(&help, "\n\nOther tools: %s. Send \"help NAME\" for one of them.", strings.Join(names, ", "))
	}
	return help.String()
}

func (s *Schema) listOptional() (names []string) {
	for _, name := range s.names {
		if !slices.Contains(s.required, name) {
			names = append(names, name)
		}
	}
	return names
}

// rankTools sorts tools by the words that they share with query, and returns how
// many share any. A word counts more in a name, and less the more tools have it.
func rankTools(tools []*Tool, query string) (ranked []*Tool, matchCount int) {
	const nameWeight, descriptionWeight, exactNameScore = 3, 1, 1000
	query = query[:min(len(query), maxQueryLength)]
	weights := map[string]map[*Tool]float64{} // by the stem of a word in query
	for _, word := range splitWords(query) {
		if len(word) > 2 && !slices.Contains(stopWords, word) {
			weights[stemWord(word)] = map[*Tool]float64{}
		}
	}
	recordWords := func(tool *Tool, text string, weight float64) {
		for _, word := range splitWords(text) {
			if byTool := weights[stemWord(word)]; byTool != nil {
				byTool[tool] = weight
			}
		}
	}
	scores, queryFields := map[*Tool]float64{}, strings.Fields(query)
	for _, tool := range tools {
		recordWords(tool, tool.Description()+" "+strings.Join(tool.Input.names, " "), descriptionWeight)
		recordWords(tool, tool.Name+" "+tool.Title(), nameWeight)
		if slices.Contains(queryFields, tool.Name) {
			scores[tool] = exactNameScore
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(weights)) { // a fixed order, as float addition is not associative
		for tool, weight := range weights[stem] {
			scores[tool] += weight / float64(len(weights[stem]))
		}
	}
	return slices.SortedStableFunc(slices.Values(tools), func(a, b *Tool) int { return cmp.Compare(scores[b], scores[a]) }), len(scores)
}

var stopWords = strings.Fields("the and for with from that this what which are can could would you your please help tool tools use run")

// stemWord removes an English plural or third-person suffix.
func stemWord(word string) string {
	if stem, ok := strings.CutSuffix(word, "ies"); ok {
		return stem + "y"
	}
	return strings.TrimSuffix(word, "s")
}

// splitWords returns the lowercase words of prose, snake_case or camelCase.
func splitWords(text string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range text {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}
