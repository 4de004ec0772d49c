package toolselect

import (
	"errors"
	"strings"
	"unicode"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Input is the content of a user's message, parsed without reference to a tool.
type Input struct {
	text   string // trimmed; empty if it was JSON
	object []byte // a data part, or JSON text
	err    error  // why neither can be used
	// textParts holds the text parts if there are several. text is then their concatenation.
	textParts []string
}

// contextMarker starts the text part with which Google's ADK introduces another
// agent's turn. The parts of that turn follow, each starting with "[author]".
const contextMarker = "For context:"

// ParseInput parses a message's text and data parts, and skips the parts that
// are marked as context. The result refers to the parts' bytes.
func ParseInput(parts []a2a.Part) Input {
	var in Input
	inContext := false
	for _, part := range parts {
		switch {
		case part.Kind == a2a.TextPart:
			text := strings.TrimSpace(string(jsonrpc.Text(part.Value)))
			inContext = len(parts) > 1 && strings.HasPrefix(text, contextMarker) || inContext && strings.HasPrefix(text, "[")
			if !inContext && text != "" {
				in.addText(text)
			}
		case part.Kind != a2a.DataPart:
			in.err = errors.New("the message has a file part")
		case in.object != nil:
			in.err = errors.New("the message has more than one data part")
		case !jsonrpc.IsObject(part.Value):
			in.err = errors.New("the data part is not an object")
		default:
			in.object = part.Value
		}
	}
	if in.textParts != nil {
		in.text = strings.Join(in.textParts, "\n")
		return in
	}
	return in.withText(in.text)
}

func (in *Input) addText(text string) {
	switch {
	case in.text == "":
		in.text = text
	case in.textParts == nil:
		in.textParts = []string{in.text, text}
	default:
		in.textParts = append(in.textParts, text)
	}
}

// withText returns in with text as its only text part. JSON text becomes its object.
func (in Input) withText(text string) Input {
	in.text, in.textParts = strings.TrimSpace(text), nil
	code := in.text
	if fenced, ok := strings.CutPrefix(code, "```"); ok { // a Markdown code block
		code = strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(fenced, "json"), "```"))
	}
	if in.object == nil && strings.HasPrefix(code, "{") {
		var err error
		in.object, err = jsonrpc.Validate([]byte(code))
		if err != nil {
			in.err = err
		}
		in.text = ""
	}
	return in
}

// parseEnvelope parses an object of the form {"tool": ..., "arguments": ...}.
func (in Input) parseEnvelope() (name, arguments []byte, ok bool) {
	for key, value := range jsonrpc.Members(in.object) {
		switch key := jsonrpc.Text(key); {
		case string(key) == "tool" && name == nil && jsonrpc.IsString(value):
			name = jsonrpc.Text(value)
		case string(key) == "arguments" && arguments == nil:
			arguments = value
		default:
			return nil, nil, false
		}
	}
	if arguments == nil || jsonrpc.IsNull(arguments) {
		arguments = emptyObject
	}
	return name, arguments, name != nil
}

var emptyObject = []byte("{}")

// cutFirstWord splits text at its first whitespace.
func cutFirstWord(text string) (word, rest string) {
	if index := strings.IndexFunc(text, unicode.IsSpace); index >= 0 {
		return text[:index], strings.TrimSpace(text[index:])
	}
	return text, ""
}

// Confirmation is a reply that consists of a control word.
type Confirmation uint8

// The kinds of [Confirmation].
const (
	Unrecognized Confirmation = iota
	Yes
	No      // also a value, of a boolean or a string
	Decline // never a value
	Cancel  // never a value
)

// IsNegative reports whether c is No, Decline or Cancel.
func (c Confirmation) IsNegative() bool { return c >= No }

// Confirmation classifies the message's text. A negative text part counts wherever it is.
func (in Input) Confirmation() Confirmation {
	for _, text := range in.textParts {
		if reply := parseConfirmation(text); reply.IsNegative() {
			return reply
		}
	}
	return parseConfirmation(in.text)
}

// normalizePhrase lowercases a short text, and removes its punctuation and "please".
// It returns "" for text that is too long to be a control phrase.
func normalizePhrase(text string) string {
	const maxPhraseLength = 40
	if len(text) > maxPhraseLength {
		return ""
	}
	var words []string
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		word = strings.TrimRight(word, ".,!?")
		if word != "please" {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func parseConfirmation(text string) Confirmation {
	if strings.HasSuffix(text, "?") {
		return Unrecognized
	}
	switch normalizePhrase(text) {
	case "yes", "y", "ok", "okay", "true", "confirm", "confirmed", "accept", "go ahead", "yes go ahead", "proceed", "yes proceed":
		return Yes
	case "no", "n", "false", "no thanks", "stop", "quit":
		return No
	case "decline":
		return Decline
	case "cancel", "cancel it", "cancel that", "cancel this", "cancel the task", "no cancel", "abort", "never mind", "nevermind", "forget it":
		return Cancel
	}
	return Unrecognized
}
