package toolselect

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
)

type toolList []*Tool

func (l toolList) All(context.Context) ([]*Tool, error) { return l, nil }

func (l toolList) Lookup(_ context.Context, name []byte) (*Tool, error) {
	if i := slices.IndexFunc(l, func(t *Tool) bool { return t.Name == string(name) }); i >= 0 {
		return l[i], nil
	}
	return nil, nil
}

func parseTools(definitions ...string) (tools toolList) {
	for _, definition := range definitions {
		tools = append(tools, ParseTool([]byte(definition)))
	}
	return tools
}

const pathSchema = `"inputSchema":{"type":"object","required":["path"],"properties":{"path":{"type":"string"}}}`

var sampleTools = parseTools(
	`{"name":"add","description":"Adds two numbers.","inputSchema":{"type":"object","required":["a","b"],"additionalProperties":false,"properties":{"a":{"type":"integer"},"b":{"type":"number","minimum":2}}}}`,
	`{"name":"say","inputSchema":{"$schema":"http://json-schema.org/draft-04/schema#","type":"object","required":["text"],"properties":{"text":{"type":"string"},"loud":{"anyOf":[{"type":"boolean"},{"type":"null"}]}}}}`,
	`{"name":"find","annotations":{"readOnlyHint":true},"inputSchema":{"type":"object","required":["q"],"properties":{"q":{"type":"string","pattern":"^(?!x)"}}}}`,
	`{"name":"reset","inputSchema":{"type":"object"}}`,
	`{"name":"clean","inputSchema":{"type":"object","properties":{"dir":{"type":"string"}}}}`,
	`{"name":"lend","inputSchema":{"type":"object","required":["tool"],"properties":{"tool":{"$ref":"#/$defs/t"}},"$defs":{"t":{"type":"string","enum":["saw","add"]}}}}`,
	`{"name":"create_directory","description":"Creates a directory.\nMore detail.",`+pathSchema+`}`,
	`{"name":"list_directory","description":"Lists the files in a directory.","annotations":{"readOnlyHint":true},`+pathSchema+`}`,
	`{"name":"move_file","description":"Renames a file.","inputSchema":{"type":"object","required":["from","to"],"properties":{"from":{"type":"string"},"to":{"type":"string"}}}}`,
)

func newSingleToolSelector(name string) Selector {
	tool, _ := sampleTools.Lookup(context.Background(), []byte(name))
	return Selector{Tools: toolList{tool}}
}

// parseMessage parses parts separated by " + ". A part that starts with "data " is a data part.
func parseMessage(message string) Input {
	var parts []a2a.Part
	for text := range strings.SplitSeq(message, " + ") {
		part := a2a.NewTextPart(text)
		if data, ok := strings.CutPrefix(text, "data "); ok {
			part = a2a.Part{Kind: a2a.DataPart, Value: []byte(data)}
		}
		parts = append(parts, part)
	}
	return ParseInput(parts)
}

func formatSelection(s Selection) string {
	if s.State == Ready {
		return fmt.Sprintf("call %s %s", s.Tool.Name, s.Arguments)
	}
	return map[State]string{NeedsTool: "tool", NeedsArguments: "arguments", NeedsConfirmation: "confirm", Rejected: "rejected", Canceled: "canceled"}[s.State] + ": " + s.Prompt
}

type selectionCase struct {
	name     string
	selector Selector
	messages string // separated by |
	want     string // a prefix of the last selection
}

func runCases(t *testing.T, cases []selectionCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			var selection Selection
			for message := range strings.SplitSeq(c.messages, "|") {
				if selection.State >= Ready {
					t.Fatalf("before %q: %s", message, formatSelection(selection))
				}
				selection, _ = c.selector.Next(t.Context(), selection, parseMessage(message))
			}
			if got := formatSelection(selection); !strings.HasPrefix(got, c.want) {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

var (
	allTools    = Selector{Tools: sampleTools}
	withDefault = Selector{Tools: sampleTools, DefaultTool: "say"}
)

func withName(name string) Selector { return Selector{Tools: sampleTools, ToolName: []byte(name)} }

func TestExactCommandsAreReady(t *testing.T) {
	runCases(t, []selectionCase{
		{"envelope", allTools, `data {"tool":"add","arguments":{"b":2.10,"a":9007199254740993}}`, `call add {"b":2.10,"a":9007199254740993}`},
		{"fenced JSON", allTools, "```json\n{\"tool\":\n\"reset\"}\n```", `call reset {}`},
		{"pairs", allTools, `add a=1, b=2.5`, `call add {"a":1,"b":2.5}`},
		{"quoted pairs", allTools, `say text="a, b=1" loud=yes`, `call say {"text":"a, b=1","loud":true}`},
		{"value with a comma", allTools, `say text=a,b=1`, `call say {"text":"a,b=1"}`},
		{"key inside quotes", allTools, `say text="a,loud=yes"`, `call say {"text":"a,loud=yes"}`},
		{"digits stay a string", allTools, `say text=007`, `call say {"text":"007"}`},
		{"name and JSON", allTools, `add {"a":1,"b":2}`, `call add {"a":1,"b":2}`},
		{"name and data", allTools, `add + data {"a":1,"b":2}`, `call add {"a":1,"b":2}`},
		{"one required string", allTools, "say  E=mc2 is\nfamous ", `call say {"text":"E=mc2 is\nfamous"}`},
		{"control word as a value", allTools, `say cancel`, `call say {"text":"cancel"}`},
		{"control word as a pair", allTools, `create_directory|path=cancel`, `call create_directory {"path":"cancel"}`},
		{"preset name", withName("say"), `say what`, `call say {"text":"say what"}`},
		{"preset name over first word", withName("say"), `add a b`, `call say {"text":"add a b"}`},
		{"preset name over help", withName("say"), `help`, `call say {"text":"help"}`},
		{"preset name without parameters", withName("reset"), `please`, `call reset {}`},
		{"schema without properties", withName("reset"), `data {"x":1}`, `call reset {"x":1}`},
		{"undeclared data for a named tool", withName("clean"), `data {"x":1}`, `call clean {"x":1}`},
		{"parameter named tool", withName("lend"), `data {"tool":"add"}`, `call lend {"tool":"add"}`},
		{"default tool", withDefault, `hello`, `call say {"text":"hello"}`},
		{"default tool over an ordinary word", withDefault, `how do I add`, `call say {"text":"how do I add"}`},
		{"only tool, read-only", newSingleToolSelector("find"), `hello`, `call find {"q":"hello"}`},
		{"only tool, with data", newSingleToolSelector("say"), `data {"text":"a"}`, `call say {"text":"a"}`},
		{"arguments over several messages", allTools, `hello|add a=1|b=1|b=3`, `call add {"b":3,"a":1}`},
		{"undeclared argument is dropped", allTools, `add {"c":1}|a=1 b=2`, `call add {"a":1,"b":2}`},
		{"one-word reply", allTools, `create_directory|/tmp/x`, `call create_directory {"path":"/tmp/x"}`},
		{"repeated command as the reply", allTools, `create_directory|create_directory /tmp/x`, `call create_directory {"path":"/tmp/x"}`},
		{"ADK context after", allTools, `find hello + For context: + [root] handed over`, `call find {"q":"hello"}`},
		{"ADK context around", allTools, `For context: + [a] said: add + find hello + For context: + [a] called + [a] returned`, `call find {"q":"hello"}`},
	})
}

func TestInvalidCommandsAreNotReady(t *testing.T) {
	runCases(t, []selectionCase{
		{"unknown tool", allTools, `{"tool":"ad"}`, `rejected: There is no tool named "ad".`},
		{"unknown preset name", withName("ad"), `add a=1 b=2`, `rejected`},
		{"unknown default tool", Selector{Tools: sampleTools, DefaultTool: "ad"}, `hello`, `rejected: The default tool`},
		{"no tools", Selector{Tools: toolList{}}, `hello`, `rejected: This agent has no tools.`},
		{"missing", allTools, `add a=1`, `arguments: add cannot be called yet: missing b.`},
		{"wrong type", allTools, `add a=x b=2`, `arguments: add cannot be called yet: a: type:`},
		{"another draft still validates", withName("say"), `data {"text":1}`, `arguments`},
		{"misspelt key", allTools, `say text=a lod=true`, `arguments: say cannot be called yet: "lod" is not one of text, loud`},
		{"unquoted spaces", allTools, `say text=a b`, `arguments`},
		{"pairs without a space", allTools, `say text=a,loud=yes`, `arguments: say cannot be called yet: "a,loud=yes" may be`},
		{"pair without a value", allTools, `say text= loud=yes`, `arguments: say cannot be called yet: "loud=yes" may be`},
		{"invalid JSON", withName("say"), `{"text":`, `arguments: say cannot be called yet: invalid JSON`},
		{"two data parts", withName("reset"), `data {} + data {}`, `arguments: reset cannot be called yet: the message has more than one data part`},
		{"sentence that starts with a name", allTools, `reset sounds dangerous|what is it?`, `arguments`},
		{"text that would be ignored", withName("clean"), `only /tmp`, `arguments`},
		{"two names", withName("clean"), `{"tool":"reset"}`, `arguments: clean cannot be called yet: the message names another tool`},
		{"help as the reply", allTools, `create_directory|help`, `arguments: create_directory cannot be called yet: missing path`},
	})
}

func TestNegativeRepliesCancel(t *testing.T) {
	for _, reply := range []string{"cancel", "Cancel.", "no", "decline", "stop", "Never mind!", "please cancel that", "cancel + For context: + [root] x", "thanks + cancel"} {
		runCases(t, []selectionCase{
			{"argument", allTools, "create_directory|" + reply, "canceled"},
			{"tool", allTools, "hello|" + reply, "canceled"},
			{"confirmation", allTools, "Now reset|" + reply, "canceled"},
		})
	}
}

func TestInferredCallsNeedConfirmation(t *testing.T) {
	const listData = `confirm: Call list_directory with {"path":"/data"}? Answer yes or no.`
	runCases(t, []selectionCase{
		{"name in a sentence", allTools, `Please run list_directory on /data`, listData},
		{"punctuation", allTools, "Could you call `list_directory` for the path /data, please?", listData},
		{"value before the name", allTools, `For /data use LIST_DIRECTORY.`, listData},
		{"call syntax", allTools, `list_directory(path="/data")`, listData},
		{"inline JSON", allTools, `Use list_directory with {"path":"/data"} now`, listData},
		{"data part", allTools, `Use list_directory + data {"path":"/data"}`, listData},
		{"compound name over a word", allTools, `Use list_directory to find what is in /data.`, listData},
		{"compound name over the default tool", withDefault, `Run list_directory on /data`, listData},
		{"parent directory", allTools, `Run list_directory on ../..`, `confirm: Call list_directory with {"path":"../.."}`},
		{"remaining words", allTools, `Please say good morning.`, `confirm: Call say with {"text":"good morning"}`},
		{"quoted value", allTools, `I'd like you to say 'hi there' with loud=true, if that's fine`, `confirm: Call say with {"loud":true,"text":"hi there"}`},
		{"numbers", allTools, `Add 2 and 3.5`, `confirm: Call add with {"a":2,"b":3.5}`},
		{"two paths", allTools, `Run move_file from a.txt to /b/c.txt.`, `confirm: Call move_file with {"from":"a.txt","to":"/b/c.txt"}`},
		{"negated", allTools, `Do not reset`, `confirm: Call reset with {}`},
		{"confirmed", allTools, `Run list_directory on /data|what?|Yes, please.`, `call list_directory {"path":"/data"}`},
		{"yes with a condition", allTools, `Now reset|yes but later`, `confirm`},
		{"yes among other parts", allTools, `Now reset|yes + but later`, `confirm`},
		{"corrected arguments", allTools, `Run list_directory on /data|path=/srv`, `call list_directory {"path":"/srv"}`},
		{"corrected tool", allTools, `Run list_directory on /data|find x1`, `call find {"q":"x1"}`},
		{"no arguments found", allTools, `Add two numbers`, `arguments: add cannot be called yet: missing a, b.`},
		{"inferred arguments are not kept", allTools, `Now add with a=1|b=3`, `arguments: add cannot be called yet: missing a`},
		{"free text for an inferred tool", allTools, `Please use create_directory|x`, `confirm: Call create_directory with {"path":"x"}`},
		{"sentence as the reply", allTools, `create_directory|what do you need`, `confirm`},
		{"yes as the reply", allTools, `create_directory|yes`, `confirm`},
		{"another command as the reply", allTools, `list_directory|find hello`, `confirm`},
		{"unrelated data for the default tool", Selector{Tools: sampleTools, DefaultTool: "clean"}, `data {"id":"1"}`, `confirm: No member of the data is a parameter`},
		{"unrelated data as the reply", allTools, `Now clean|data {"id":"1","response":{}}`, `confirm: No member of the data is a parameter`},
		{"unmarked extra part", allTools, `say hello + but quietly`, `confirm: Only one of the message's text parts was used. Call say with {"text":"hello"}`},
		{"command split over parts", allTools, `say + hello`, `confirm: The message's text parts were joined. Call say with {"text":"hello"}`},
		{"only tool, free text", newSingleToolSelector("say"), `hello`, `confirm: Call say with {"text":"hello"}?`},
		{"only tool, confirmed", newSingleToolSelector("say"), `hello|Yes.`, `call say {"text":"hello"}`},
		{"only tool, no parameters", newSingleToolSelector("reset"), `hello`, `confirm: Call reset with {}?`},
		{"only tool, undeclared data", newSingleToolSelector("reset"), `data {"name":"transfer"}`, `confirm`},
		{"two tools", allTools, `Use create_directory, then list_directory`, `tool: The message selects no tool.`},
		{"name inside a path", allTools, `Open /usr/bin/find`, `tool: The message selects no tool.`},
	})
}

var examplePattern = regexp.MustCompile(`Example: (.*)`)

func TestHelpExamplesCallTheLikeliestTools(t *testing.T) {
	for message, want := range map[string]string{
		"help":                                 "add say find reset clean lend create_directory list_directory move_file",
		"What can you do?":                     "add say find reset clean lend create_directory list_directory move_file",
		"help list_directory":                  "list_directory",
		"help reset":                           "reset",
		"Which files are in these directories": "list_directory create_directory move_file",
		"sum up the numbers":                   "add",
	} {
		help, _ := allTools.Next(t.Context(), Selection{}, parseMessage(message))
		var got []string
		for _, match := range examplePattern.FindAllStringSubmatch(help.Prompt, -1) {
			next, _ := allTools.Next(t.Context(), help, parseMessage(match[1]))
			if next.State != Ready {
				t.Fatalf("%s: %s", match[1], formatSelection(next))
			}
			got = append(got, next.Tool.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", message, got, want)
		}
	}
	help, _ := withDefault.Next(t.Context(), Selection{}, parseMessage("help"))
	if !strings.Contains(help.Prompt, "create_directory: Creates a directory.\n  Example:") || !strings.Contains(help.Prompt, "Optional arguments: loud") {
		t.Error(help.Prompt)
	}
}

func TestHelpForManyToolsIsBounded(t *testing.T) {
	var tools toolList
	for i := range 5000 {
		tools = append(tools, ParseTool(fmt.Appendf(nil, `{"name":"tool_%d"}`, i)))
	}
	help, _ := Selector{Tools: tools}.Next(t.Context(), Selection{}, parseMessage(strings.Repeat("hello ", 100_000)))
	if len(help.Prompt) > 4000 || !strings.Contains(help.Prompt, "and 4930 more") {
		t.Errorf("%d bytes: %.3000s", len(help.Prompt), help.Prompt)
	}
}

// A selection is Ready only with valid arguments, and never after a first message that starts with no name.
func FuzzSelection(f *testing.F) {
	for _, seed := range []string{`add a=1 b=2`, `say text='a b' loud=y`, `{"tool":"lend","arguments":{"tool":"saw"}}`, "Run `move_file` from=“a” to: b."} {
		f.Add(seed, "b=3")
	}
	f.Fuzz(func(t *testing.T, first, reply string) {
		var selection Selection
		for i, text := range []string{first, reply} {
			in := ParseInput([]a2a.Part{a2a.NewTextPart(text)})
			selection, _ = allTools.Next(t.Context(), selection, in)
			if selection.State != Ready {
				continue
			}
			isInferred := i == 0 && in.object == nil && !strings.HasPrefix(in.text, selection.Tool.Name)
			if isInferred || !json.Valid(selection.Arguments) || bytes.ContainsAny(selection.Arguments, "\r\n") || selection.Tool.Input.Validate(selection.Arguments) != nil {
				t.Fatal(formatSelection(selection))
			}
			return
		}
	})
}
