package toolselect

import (
	"errors"
	"fmt"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// addArguments merges a message's arguments into those of s, and validates the result.
func (s Selection) addArguments(in Input) Selection {
	tool := s.Tool
	next := Selection{Tool: tool, Arguments: s.Arguments, isToolInferred: s.isToolInferred}
	given, err := s.extractArguments(in)
	if err != nil {
		return next.requestArguments(err)
	}
	merged := mergeObjects(s.Arguments, given)
	declared, total := tool.countArguments(given)
	if err := tool.Input.Validate(merged); err != nil {
		// Partial arguments are kept only if all are declared and more are required.
		if tool.Input.listMissing(merged) != nil && declared == total && total <= len(tool.Input.names) {
			next.Arguments = merged
		}
		return next.requestArguments(err)
	}
	next.State, next.Arguments = Ready, merged
	return next
}

// confirmUnrelatedData is for a message that does not name the tool: its data part
// may be meant for something else, which a schema would not reject.
func (s Selection) confirmUnrelatedData(in Input) Selection {
	_, _, isEnvelope := in.parseEnvelope()
	if declared, total := s.Tool.countArguments(in.object); declared > 0 || total == 0 || isEnvelope || !s.Tool.Input.listsAllProperties() {
		return s
	}
	return s.requireConfirmation("No member of the data is a parameter of the tool. ")
}

func (s Selection) requestArguments(err error) Selection {
	s.Err = err
	return s.withPrompt(NeedsArguments, "%s cannot be called yet: %v. Send, for example: %s", s.Tool.Name, err, s.Tool.ExampleMessage())
}

// extractArguments returns the arguments in a message, as an object.
func (s Selection) extractArguments(in Input) ([]byte, error) {
	schema := s.Tool.Input
	if in.err != nil {
		return nil, in.err
	}
	if in.object != nil {
		name, arguments, isEnvelope := in.parseEnvelope()
		switch isSameTool := string(name) == s.Tool.Name; {
		case !isEnvelope || schema.findProperty("tool") != nil && (!isSameTool || jsonrpc.Get(in.object, "arguments") == nil):
			return in.object, nil // "tool" may be an ordinary parameter
		case !isSameTool:
			return nil, fmt.Errorf("the message names another tool, %.100q, which needs a task of its own", name)
		case !jsonrpc.IsObject(arguments):
			return nil, errors.New(`"arguments" is not an object`)
		}
		return arguments, nil
	}
	if pairs, err := schema.parsePairs(in.text); pairs != nil || err != nil {
		return pairs, err
	}
	switch missing := schema.listMissing(s.Arguments); {
	case in.text == "":
		return emptyObject, nil
	case len(missing) == 1 && schema.allowsType(missing[0], "string"):
		return jsonrpc.Object(newMember(missing[0], jsonrpc.String(in.text))), nil
	case missing != nil:
		return nil, newMissingError(missing)
	}
	return nil, errors.New("it takes JSON or key=value, and no other text")
}

// mergeObjects returns the members of both objects. Those of override win.
func mergeObjects(base, override []byte) []byte {
	if base == nil {
		return override
	}
	var kept []jsonrpc.Member
	for key, value := range jsonrpc.Members(base) {
		if name := string(jsonrpc.Text(key)); jsonrpc.Get(override, name) == nil {
			kept = append(kept, newMember(name, value))
		}
	}
	return jsonrpc.AppendObject(nil, override, kept...)
}
