package toolclient

import (
	"errors"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// declineCommand, in place of a field's value, declines the elicitation.
const declineCommand = "/decline"

var errDeclined = errors.New("declined")

func (s *Session) respondToRequest(request *core.Message) {
	<-s.attached
	if !request.Is(core.MethodElicit) {
		core.Decline(s.conn, request, "a terminal supports only elicitation")
		return
	}
	content, err := s.promptElicitation(request.Params)
	action := "accept"
	if errors.Is(err, errDeclined) {
		action = "decline"
	} else if err != nil {
		action = "cancel"
		s.printStatus("\nThe input has ended, so the elicitation is cancelled.\n")
	}
	result := jsonrpc.AppendObject(nil, nil, jsonrpc.NewMember("action", jsonrpc.String(action)), jsonrpc.NewMember("content", content))
	_ = s.conn.Send(core.NewResult(result).WithID(request.ID)) // if the connection is closed, the call fails
}

// promptElicitation returns the content of a form, or nil for a URL.
func (s *Session) promptElicitation(params []byte) ([]byte, error) {
	s.promptMu.Lock()
	defer s.promptMu.Unlock()
	s.printStatus("%s\n", getText(params, "message"))
	if getText(params, "mode") == "url" {
		s.printStatus("Open %s\n", getText(params, "url"))
		return nil, s.promptConfirmation()
	}
	schema := toolselect.ParseSchema(jsonrpc.Get(params, "requestedSchema"))
	if !schema.HasFields() {
		if err := s.promptConfirmation(); err != nil {
			return nil, err
		}
		return core.EmptyObject, nil
	}
	s.printStatus("Enter each value, or %s to decline.\n", declineCommand)
	for {
		content, err := s.promptForm(schema)
		if err != nil {
			return nil, err
		}
		invalid := schema.Validate(content)
		if invalid == nil {
			return content, nil
		}
		s.printStatus("That is not valid: %v\n", invalid)
	}
}

func (s *Session) promptForm(schema *toolselect.Schema) ([]byte, error) {
	var members []jsonrpc.Member
	for _, field := range schema.Fields() {
		text, err := s.promptLine(describeField(field) + "\n> ")
		if err != nil {
			return nil, err
		}
		value := jsonrpc.Get(field.Schema, "default") // nil omits the member
		if text != "" {
			value, _ = schema.ParseValue(field.Name, text) // the name is declared
		}
		members = append(members, jsonrpc.NewMember(field.Name, value))
	}
	return jsonrpc.AppendObject(nil, nil, members...), nil
}

func (s *Session) promptConfirmation() error {
	text, err := s.promptLine("Accept? [y/N] ")
	if reply := strings.ToLower(strings.TrimSpace(text)); err == nil && reply != "y" && reply != "yes" {
		return errDeclined
	}
	return err
}

func (s *Session) promptLine(prompt string) (string, error) {
	s.printStatus("%s", prompt)
	line, err := s.input.ReadString('\n')
	if line == "" {
		return "", err
	}
	line = strings.TrimRight(line, "\r\n")
	if line == declineCommand {
		return "", errDeclined
	}
	return line, nil
}
