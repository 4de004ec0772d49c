package terminal

import (
	"strings"
	"unicode/utf8"
)

// WrapText splits text at spaces into lines of at most width characters. A longer
// word gets a line of its own.
func WrapText(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		last := len(lines) - 1
		if last >= 0 && utf8.RuneCountInString(lines[last])+1+utf8.RuneCountInString(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
