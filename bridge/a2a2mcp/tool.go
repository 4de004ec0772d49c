package a2a2mcp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// tool is one skill of an agent.
type tool struct {
	agent      *agent
	skill      string // its id; empty if the card has no skills
	name       string // before conflicts are resolved
	definition []byte
	metadata   []byte // of its messages; selects the skill
	// isMCPTool is true if the skill is an MCP tool, published with our extension.
	// Its arguments and its result pass unchanged.
	isMCPTool bool
}

func buildInputSchema(acceptsFiles bool) []byte {
	files := ""
	if acceptsFiles {
		files = `"files":{"type":"array","description":"Files to attach, each with either url or bytes.","items":{"type":"object","properties":{` +
			`"url":{"type":"string"},"bytes":{"type":"string","description":"The content, in base64."},"name":{"type":"string"},"mimeType":{"type":"string"}}}},`
	}
	return []byte(`{"type":"object","properties":{` +
		`"message":{"type":"string","description":"What to ask or tell the agent, in plain language."},` +
		`"data":{"type":"object","description":"Structured input, if the agent takes any."},` + files +
		`"context":{"type":"string","description":"The context from an earlier result, to continue that conversation. Omit it to start a new one."},` +
		`"task":{"type":"string","description":"The task from an earlier result, only if that result says to pass it."}` +
		`},"required":["message"]}`)
}

func buildTools(a *agent, card *a2a.Card) []*tool {
	skills := card.Skills
	if len(skills) == 0 {
		skills = []a2a.Skill{{Name: card.Name}}
	}
	nativeTools := card.Tools()
	tools := make([]*tool, len(skills))
	for i, skill := range skills {
		t := &tool{agent: a, skill: skill.ID}
		if len(card.Skills) > 0 {
			t.skill = cmp.Or(skill.ID, skill.Name)
			t.metadata = jsonrpc.Object(jsonrpc.NewMember(a2a.SkillKey, jsonrpc.String(t.skill)))
		}
		if len(skill.InputModes) == 0 {
			skill.InputModes = card.InputModes
		}
		if len(skill.OutputModes) == 0 {
			skill.OutputModes = card.OutputModes
		}
		t.name = buildToolName(cmp.Or(a.name, card.Name), t.skill)
		t.isMCPTool = jsonrpc.IsObject(jsonrpc.Get(nativeTools[t.skill], "inputSchema"))
		if t.isMCPTool {
			// "execution" applies to the hop that runs the tool.
			t.definition = jsonrpc.AppendObject(nil, nativeTools[t.skill], jsonrpc.NewMember("execution", nil))
		} else {
			t.definition = jsonrpc.Object(
				jsonrpc.NewMember("title", jsonrpc.String(cmp.Or(skill.Name, t.name))),
				jsonrpc.NewMember("description", jsonrpc.String(describeSkill(card, skill))),
				jsonrpc.NewMember("inputSchema", buildInputSchema(acceptsFiles(skill.InputModes))))
		}
		tools[i] = t
	}
	return tools
}

// acceptsFiles reports false if every input mode is plain text.
func acceptsFiles(modes []string) bool {
	return len(modes) == 0 || slices.ContainsFunc(modes, func(mode string) bool {
		mode = normalizeMediaType(mode)
		return mode != "text" && mode != "text/plain"
	})
}

// normalizeMediaType returns a media type in lower case, without parameters.
func normalizeMediaType(mediaType string) string {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// describeSkill returns what helps a model to choose a skill and write its message.
func describeSkill(card *a2a.Card, skill a2a.Skill) string {
	const maxExamples = 5
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\nSends a message to the agent %q. %s", cmp.Or(skill.Description, skill.Name), card.Name, card.Description)
	writeList := func(heading, separator string, items []string) {
		if len(items) > 0 {
			text.WriteString("\n" + heading + strings.Join(items, separator))
		}
	}
	writeList("Tags: ", ", ", skill.Tags)
	writeList("Accepts: ", ", ", skill.InputModes)
	writeList("Returns: ", ", ", skill.OutputModes)
	writeList("Example messages:\n- ", "\n- ", skill.Examples[:min(len(skill.Examples), maxExamples)])
	return strings.TrimSpace(text.String())
}
