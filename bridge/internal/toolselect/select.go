// Package toolselect maps a user's messages to an MCP tool and its arguments.
// It is deterministic, and does no I/O of its own.
//
// A call is [Ready] only if a message states it by an exact rule. Whatever is
// inferred, or ignores part of a message, must be confirmed first.
package toolselect

import (
	"context"
	"fmt"
	"strings"
)

// Tools is the tool list of one caller.
type Tools interface {
	// Lookup returns nil if there is no tool with that name.
	Lookup(ctx context.Context, name []byte) (*Tool, error)
	All(ctx context.Context) ([]*Tool, error)
}

// State says what follows from a [Selection].
type State uint8

// The states of a [Selection].
const (
	NeedsTool         State = iota // Prompt describes the tools
	NeedsArguments                 // Prompt says what is missing or invalid
	NeedsConfirmation              // Prompt shows the call
	Ready                          // call Tool with Arguments, which are valid
	Rejected                       // final; Prompt says why
	Canceled                       // final; the user withdrew the request
)

// Selection is the result of a task's messages so far. The zero value is that of no message.
type Selection struct {
	State State
	Tool  *Tool // nil until one is selected
	// Arguments is a JSON object or nil, and may refer to the last message's bytes.
	Arguments []byte
	Prompt    string
	// Err is why the last message's arguments were not accepted, in NeedsArguments.
	Err error

	// isToolInferred says that no message has named Tool exactly, so the next may name another.
	isToolInferred bool
}

func (s Selection) withPrompt(state State, format string, args ...any) Selection {
	s.State, s.Prompt = state, fmt.Sprintf(format, args...)
	return s
}

// requireConfirmation turns a Ready selection into NeedsConfirmation, with an optional
// sentence as the reason. It returns any other unchanged.
func (s Selection) requireConfirmation(reason string) Selection {
	if s.State != Ready {
		return s
	}
	return s.withPrompt(NeedsConfirmation, "%sCall %s with %.1000s? Answer yes or no.", reason, s.Tool.Name, s.Arguments)
}

// Selector selects among the tools of one caller.
type Selector struct {
	Tools Tools
	// ToolName, if not nil, is the tool that the request names outside its parts.
	ToolName []byte
	// DefaultTool, if not empty, gets the messages that name no tool.
	DefaultTool string
}

// maxCandidateParts bounds the text parts that are each tried as a whole command.
const maxCandidateParts = 16

// Next returns the selection after a message. An error comes from s.Tools.
func (s Selector) Next(ctx context.Context, previous Selection, in Input) (Selection, error) {
	if isReply := previous.Prompt != ""; isReply && in.Confirmation().IsNegative() {
		return previous.withPrompt(Canceled, "No tool was called."), nil
	}
	if in.textParts == nil {
		return s.applyInput(ctx, previous, in)
	}
	if in.object != nil {
		return s.applyInput(ctx, previous, in.withText(in.text))
	}
	for _, text := range in.textParts[:min(len(in.textParts), maxCandidateParts)] {
		next, err := s.applyInput(ctx, previous, in.withText(text))
		if next.State == Ready || err != nil {
			return next.requireConfirmation("Only one of the message's text parts was used. "), err
		}
	}
	next, err := s.applyInput(ctx, previous, in.withText(in.text))
	return next.requireConfirmation("The message's text parts were joined. "), err
}

// applyInput is Next for an input with at most one text part.
func (s Selector) applyInput(ctx context.Context, previous Selection, in Input) (Selection, error) {
	if previous.Tool != nil {
		return s.applyReply(ctx, previous, in)
	}
	if next, err := s.selectByName(ctx, in); next.State != NeedsTool || err != nil {
		return next, err
	}
	return s.selectWithoutName(ctx, in)
}

// selectByName applies the rules that name a tool exactly. It returns the zero
// Selection if none matches.
func (s Selector) selectByName(ctx context.Context, in Input) (Selection, error) {
	name := s.ToolName
	if name == nil {
		name, _, _ = in.parseEnvelope()
	}
	if name != nil {
		tool, err := s.Tools.Lookup(ctx, name)
		if tool == nil {
			return Selection{}.withPrompt(Rejected, "There is no tool named %.100q.", name), err
		}
		return selectPresetTool(tool, in), nil
	}
	word, rest := cutFirstWord(in.text)
	tool, err := s.lookUpWord(ctx, word)
	if tool == nil {
		return Selection{}, err
	}
	return Selection{Tool: tool}.addArguments(in.withText(rest)), nil
}

func (s Selector) lookUpWord(ctx context.Context, word string) (*Tool, error) {
	if word == "" {
		return nil, nil
	}
	return s.Tools.Lookup(ctx, []byte(word))
}

// selectWithoutName handles a message that matches no rule of selectByName.
func (s Selector) selectWithoutName(ctx context.Context, in Input) (Selection, error) {
	tools, err := s.Tools.All(ctx)
	if len(tools) == 0 {
		return Selection{}.withPrompt(Rejected, "This agent has no tools."), err
	}
	if isHelpRequest(in.text, tools) {
		return Selection{Prompt: formatHelp("", tools, in.text)}, nil
	}
	// Where free text has a tool to go to, a name that is an ordinary word is just text.
	hasFallback := s.DefaultTool != "" || len(tools) == 1
	if found, ok := findMention(in.text, tools, hasFallback); ok && in.err == nil {
		return inferCall(found, in), nil
	}
	switch {
	case s.DefaultTool != "":
		tool, err := s.Tools.Lookup(ctx, []byte(s.DefaultTool))
		if tool == nil {
			return Selection{}.withPrompt(Rejected, "The default tool, %q, is not one of the server's; see --default-tool.", s.DefaultTool), err
		}
		return selectPresetTool(tool, in).confirmUnrelatedData(in), nil
	case len(tools) == 1:
		return selectOnlyTool(tools[0], in), nil
	case in.err != nil:
		return Selection{Prompt: formatHelp(fmt.Sprintf("The message cannot be read: %v. ", in.err), tools, in.text)}, nil
	}
	return Selection{Prompt: formatHelp("The message selects no tool. ", tools, in.text+" "+string(in.object))}, nil
}

// selectPresetTool selects a tool that was not chosen by the message's text.
func selectPresetTool(tool *Tool, in Input) Selection {
	if word, rest := cutFirstWord(in.text); word == tool.Name {
		// The name is dropped before pairs, JSON or nothing. Before other text it may be part of a value.
		stripped := in.withText(rest)
		pairs, _ := tool.Input.parsePairs(rest)
		if pairs != nil || stripped.object != nil || stripped.text == "" && len(tool.Input.required) != 1 {
			in = stripped
		}
	}
	if !tool.Input.HasFields() && tool.Input.required == nil {
		in.text = "" // a message cannot be empty, so a tool without parameters takes any text
	}
	return Selection{Tool: tool}.addArguments(in)
}

// selectOnlyTool selects a server's only tool. Unless that is read-only, the
// message must name a parameter, or the call is confirmed.
func selectOnlyTool(tool *Tool, in Input) Selection {
	next := selectPresetTool(tool, in)
	pairs, _ := tool.Input.parsePairs(in.text)
	declared, total := tool.countArguments(in.object)
	if tool.ReadOnly || pairs != nil || in.object != nil && (declared > 0 || total == 0) {
		return next.confirmUnrelatedData(in)
	}
	return next.requireConfirmation("")
}

// applyReply handles a message to a task that has a tool, and is not negative.
func (s Selector) applyReply(ctx context.Context, previous Selection, in Input) (Selection, error) {
	tool, isConfirming := previous.Tool, previous.State == NeedsConfirmation
	if isConfirming && in.Confirmation() == Yes && in.object == nil && in.err == nil {
		return Selection{State: Ready, Tool: tool, Arguments: previous.Arguments}, nil
	}
	if previous.isToolInferred {
		if next, err := s.selectByName(ctx, in); next.State != NeedsTool || err != nil {
			return next, err
		}
	}
	if isHelpRequest(in.text, nil) {
		return previous, nil // its prompt says what to send
	}
	word, rest := cutFirstWord(in.text)
	startsWithName := word == tool.Name
	if startsWithName {
		in = in.withText(rest)
	}
	pairs, pairsErr := tool.Input.parsePairs(in.text)
	isExact := startsWithName || in.object != nil || in.err != nil || pairs != nil || pairsErr != nil
	switch {
	case isConfirming && isExact: // the unconfirmed arguments are dropped
		return Selection{Tool: tool}.addArguments(in).confirmUnrelatedData(in), nil
	case isConfirming:
		return previous, nil
	case isExact:
		return previous.addArguments(in).confirmUnrelatedData(in), nil
	}
	// Free text may be the missing value, or a remark to the agent.
	otherTool, err := s.lookUpWord(ctx, word)
	next := previous.addArguments(in)
	isSentence := rest != "" || strings.HasSuffix(word, "?")
	if previous.isToolInferred || otherTool != nil || in.Confirmation() == Yes || isSentence && !tool.ReadOnly {
		next = next.requireConfirmation("")
	}
	return next, err
}
