// Package terminal formats text for a terminal.
package terminal

import (
	"strings"
	"unicode"
)

// EscapeText makes text from a peer safe to print: it replaces the control characters
// that could move the cursor or reorder text, and keeps line feeds and tabs.
func EscapeText(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

var lineBreaks = strings.NewReplacer("\n", " ", "\t", " ")

// EscapeLine is [EscapeText] for one line or table cell.
func EscapeLine(text string) string { return lineBreaks.Replace(EscapeText(text)) }
