package a2a2mcp

import (
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var formFields = map[string]string{
	`{"type":"string","format":"email","pattern":"a","title":"T"}`:                `{"type":"string","title":"T","format":"email"}`,
	`{"type":"string","format":"uuid"}`:                                           `{"type":"string"}`,
	`{"type":["null","boolean"],"default":true}`:                                  `{"type":"boolean","default":true}`,
	`{"anyOf":[{"type":"number","maximum":1.50},{"type":"null"}],"default":null}`: `{"maximum":1.50,"type":"number"}`,
	`{"$ref":"#/$defs/Size","description":"D"}`:                                   `{"type":"string","description":"D","enum":["S","L"]}`,
	`{"oneOf":[{"const":"a","title":"A"},{"const":"b"}]}`:                         `{"type":"string","oneOf":[{"const":"a","title":"A"},{"const":"b","title":"b"}]}`,
	`{"type":"array","items":{"$ref":"#/$defs/Size"},"minItems":1}`:               `{"minItems":1,"type":"array","items":{"type":"string","enum":["S","L"]}}`,
	`{"type":"integer","enum":[1,2]}`:                                             `{"type":"string","description":"Enter it as JSON. Its schema: {\"type\":\"integer\",\"enum\":[1,2]}"}`,
	`{"$ref":"#/$defs/Loop"}`:                                                     `{"type":"string","description":"Enter it as JSON. Its schema: {\"$ref\":\"#/$defs/Loop\"}"}`,
}

func formatSchema(property string) string {
	return `{"$defs":{"Size":{"enum":["S","L"]},"Loop":{"$ref":"#/$defs/Loop"}},"properties":{"f":` + property + `}}`
}

func TestFormFields(t *testing.T) {
	for property, want := range formFields {
		form, _ := buildForm([]byte(formatSchema(property)), nil)
		assertEqual(t, property, string(form), `{"type":"object","properties":{"f":`+want+`}}`)
	}
}

func TestFormContentBecomesInput(t *testing.T) {
	for _, c := range []struct{ schema, content, want string }{
		{`{"type":"boolean"}`, `{"value":false}`, `false`},
		{`{"type":"boolean"}`, `{}`, ``},
		{`{"type":"array"}`, `{"value":"[9007199254740993]"}`, `[9007199254740993]`},
		{`{"properties":{"a":{},"b":{},"c":{},"d":{"type":"string"}}}`, `{"a":"1","b":"not JSON","c":" ","d":"1"}`, `{"a":1,"b":"not JSON","d":"1"}`},
		{`{"properties":{}}`, `null`, `{}`},
	} {
		_, mapping := buildForm([]byte(c.schema), []byte(`"r"`))
		message := mapping.buildMessage([]byte(c.content))
		got, _, _ := message.FindInputPart(a2a.StructuredInputPart)
		assertEqual(t, "the input for "+c.content, string(got), c.want)
	}
}

func TestSchemaOverTheLimitGoesToTheModel(t *testing.T) {
	schema := a2a.NewInputPart(a2a.InputSchemaPart, nil, []byte(`{"description":"`+strings.Repeat("a", maxFormSchema)+`"}`))
	task := a2a.Task{ID: []byte(`"t1"`), Status: a2a.Status{State: a2a.InputRequired, Message: a2a.Message{Parts: []a2a.Part{schema}}}}
	h := newHost(t, Options{}, a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(string(task.AppendJSON(nil, a2a.V1)))}).URL)
	h.capabilities = elicitationCapability
	assertContains(t, h.callTool(helloArguments).listTexts()[1], `as "data"`)
}

func FuzzForm(f *testing.F) {
	for property := range formFields {
		f.Add(formatSchema(property), `{"f":"[1]"}`)
	}
	f.Fuzz(func(t *testing.T, schemaText, contentText string) {
		schema, schemaErr := jsonrpc.Validate([]byte(schemaText))
		content, contentErr := jsonrpc.Validate([]byte(contentText))
		if schemaErr != nil || contentErr != nil {
			return
		}
		form, mapping := buildForm(schema, nil)
		message := mapping.buildMessage(content)
		for _, output := range [][]byte{form, message.AppendJSON(nil, a2a.V1)} {
			_, err := jsonrpc.Validate(output)
			bridgetest.Must(t, err)
		}
	})
}
