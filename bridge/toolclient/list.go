package toolclient

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/terminal"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// PrintTools writes each tool with its description and parameters.
func (s *Session) PrintTools(ctx context.Context) error {
	definitions, err := s.listTools(ctx)
	if err != nil {
		return err
	}
	if s.options.JSON {
		_, err := fmt.Fprintf(s.options.Out, `{"tools":%s}`+"\n", jsonrpc.Array(definitions))
		return err
	}
	if len(definitions) == 0 {
		s.printStatus("The server has no tools.\n")
	}
	descriptions := make([]string, len(definitions))
	for i, definition := range definitions {
		descriptions[i] = describeTool(toolselect.ParseTool(definition))
	}
	_, err = io.WriteString(s.options.Out, terminal.EscapeText(strings.Join(descriptions, "\n")))
	return err
}

func describeTool(tool *toolselect.Tool) string {
	var text strings.Builder
	text.WriteString(tool.Name)
	if tool.ReadOnly {
		text.WriteString(" (read-only)")
	}
	text.WriteString("\n")
	for line := range strings.Lines(strings.TrimSpace(tool.Description())) {
		text.WriteString(strings.TrimRight("  "+line, " \r\n") + "\n")
	}
	for _, field := range tool.Input.Fields() {
		text.WriteString("  - " + describeField(field) + "\n")
	}
	return text.String()
}

// describeField returns one line, such as "unit (string, required, values C | F): The unit".
func describeField(field toolselect.Field) string {
	traits := []string{cmp.Or(strings.Join(field.Types, " or "), "any")}
	if field.Required {
		traits = append(traits, "required")
	}
	if value := jsonrpc.Get(field.Schema, "default"); value != nil {
		traits = append(traits, "default "+string(value))
	}
	if choices := append(listChoices(field.Schema), listChoices(jsonrpc.Get(field.Schema, "items"))...); choices != nil {
		traits = append(traits, "values "+strings.Join(choices, " | "))
	}
	line := field.Name + " (" + strings.Join(traits, ", ") + ")"
	if description := cmp.Or(getText(field.Schema, "description"), getText(field.Schema, "title")); description != "" {
		line += ": " + strings.Join(strings.Fields(description), " ")
	}
	return line
}

// listChoices returns the values of an enumeration, in any of the forms that elicitation has.
func listChoices(schema []byte) (choices []string) {
	for value := range jsonrpc.Elements(jsonrpc.Get(schema, "enum")) {
		choices = append(choices, formatValue(value))
	}
	for _, keyword := range []string{"oneOf", "anyOf"} {
		for option := range jsonrpc.Elements(jsonrpc.Get(schema, keyword)) {
			if value := jsonrpc.Get(option, "const"); value != nil {
				choices = append(choices, formatValue(value))
			}
		}
	}
	return choices
}
