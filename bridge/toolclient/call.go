package toolclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/terminal"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// ErrToolFailed is returned after a result with isError has been written.
var ErrToolFailed = errors.New("the tool reported an error")

// Call is a tool and its arguments.
type Call struct {
	Tool string
	// Arguments is a JSON object that is sent without validation, or nil.
	Arguments []byte
	// Pairs are more arguments as KEY=VALUE, which get their types from the tool's schema.
	Pairs []string
}

// CallTool makes a call and writes its result. When ctx ends, the call is cancelled.
func (s *Session) CallTool(ctx context.Context, call Call) error {
	arguments, err := s.buildArguments(ctx, call)
	if err != nil {
		return err
	}
	params := jsonrpc.Object(jsonrpc.NewMember("name", jsonrpc.String(call.Tool)), jsonrpc.NewMember("arguments", arguments),
		jsonrpc.NewMember("_meta", []byte(`{"progressToken":1}`)))
	result, err := core.DoForClient(ctx, s.conn, s, core.NewRequest(core.MethodCallTool, params))
	if err != nil {
		return err
	}
	if err := s.printResult(result); err != nil {
		return err
	}
	if string(jsonrpc.Get(result, "isError")) == "true" {
		return ErrToolFailed
	}
	return nil
}

func (s *Session) buildArguments(ctx context.Context, call Call) ([]byte, error) {
	if call.Arguments != nil && len(call.Pairs) == 0 {
		return call.Arguments, nil
	}
	schema, err := s.findSchema(ctx, call.Tool)
	if err != nil {
		return nil, err
	}
	var members []jsonrpc.Member
	for _, pair := range call.Pairs {
		key, text, found := strings.Cut(pair, "=")
		switch {
		case !found || key == "":
			return nil, fmt.Errorf("the argument %.40q is not KEY=VALUE", pair)
		case slices.ContainsFunc(members, func(m jsonrpc.Member) bool { return m.Key == key }):
			return nil, fmt.Errorf(`the argument %q is given twice; write a list as JSON, as in %s='["a","b"]'`, key, key)
		}
		value, err := schema.ParseValue(key, text)
		if err != nil {
			return nil, fmt.Errorf("arguments of %s: %w", call.Tool, err)
		}
		members = append(members, jsonrpc.NewMember(key, value))
	}
	arguments := jsonrpc.AppendObject(nil, call.Arguments, members...)
	if err := schema.Validate(arguments); err != nil && call.Arguments == nil {
		return nil, fmt.Errorf("arguments of %s: %w", call.Tool, err)
	}
	return arguments, nil
}

func (s *Session) findSchema(ctx context.Context, toolName string) (*toolselect.Schema, error) {
	const maxNames = 20
	definitions, err := s.listTools(ctx)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(definitions))
	for i, definition := range definitions {
		names[i] = getText(definition, "name")
		if names[i] == toolName {
			return toolselect.ParseTool(definition).Input, nil
		}
	}
	if len(names) == 0 || len(names) > maxNames {
		return nil, fmt.Errorf("none of the server's %d tools is named %q; see bridge tools", len(names), toolName)
	}
	return nil, fmt.Errorf("the server has no tool %q; it has %s", toolName, strings.Join(names, ", "))
}

func (s *Session) printResult(result []byte) error {
	blocks := []string{string(result)}
	if !s.options.JSON {
		blocks = nil
		for block := range jsonrpc.Elements(jsonrpc.Get(result, "content")) {
			blocks = append(blocks, formatContentBlock(block))
		}
		if structured := jsonrpc.Get(result, "structuredContent"); blocks == nil && structured != nil {
			blocks = append(blocks, string(structured))
		}
	}
	for _, text := range blocks {
		if s.options.OutIsTerminal {
			text = terminal.EscapeText(text)
		}
		if _, err := io.WriteString(s.options.Out, strings.TrimSuffix(text, "\n")+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func formatContentBlock(block []byte) string {
	switch kind, resource := getText(block, "type"), jsonrpc.Get(block, "resource"); {
	case kind == "text":
		return getText(block, "text")
	case kind == "resource_link":
		return getText(block, "uri")
	case jsonrpc.Get(resource, "text") != nil:
		return getText(resource, "text")
	case resource != nil:
		return fmt.Sprintf("[resource %s; --json has its data]", getText(resource, "uri"))
	default:
		return fmt.Sprintf("[%s; --json has its data]", strings.TrimSpace(kind+" "+getText(block, "mimeType")))
	}
}
