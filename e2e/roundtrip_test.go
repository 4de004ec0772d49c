package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A server that goes through mcp2a2a and back through a2a2mcp is the same
// server: a host sees what it would at mcp2a2a's own /mcp.
func TestRoundTripThroughA2A(t *testing.T) {
	t.Parallel()
	g := roundTripGenerator{rand.New(rand.NewPCG(5, 2026))}
	var tools []string
	for i := range 12 {
		tools = append(tools, g.randomTool(fmt.Sprint("tool", i)))
	}
	list := filepath.Join(t.TempDir(), "tools.json")
	bridgetest.Must(t, os.WriteFile(list, []byte("["+strings.Join(tools, ",")+"]"), 0o600))
	agent := bridgetest.Start(t, "mcp2a2a", "--name", "far", "--", bridgetest.Build(t, "./e2e/testdata/scripted"), list)
	back := bridgetest.Start(t, "a2a2mcp", agent.URL)
	direct, around := &bridgetest.Client{T: t, URL: agent.URL + "/mcp"}, &bridgetest.Client{T: t, URL: back.URL + "/mcp"}

	var listed [][]byte
	bridgetest.WaitUntil(t, "the tools are listed", func() bool {
		listed = slices.Collect(jsonrpc.Elements(jsonrpc.Get(bytes.Clone(around.Modern(core.MethodListTools, "{}", roundTripCapabilities).Result()), "tools")))
		return len(listed) == len(tools)
	})
	for _, tool := range listed {
		name := strings.TrimPrefix(string(jsonrpc.Text(jsonrpc.Get(tool, "name"))), "far_")
		got := canonicalizeJSON(t, jsonrpc.AppendObject(nil, tool, jsonrpc.Member{Key: "name", Value: jsonrpc.String(name)}))
		if !slices.ContainsFunc(tools, func(want string) bool { return canonicalizeJSON(t, []byte(want)) == got }) {
			t.Errorf("the server has no tool like %s", got)
		}
	}
	for range 150 {
		name, arguments := fmt.Sprint("tool", g.IntN(len(tools))), g.randomArguments()
		responses := []string{g.randomInputResponse(), g.randomInputResponse(), g.randomInputResponse()}
		want, got := recordCall(t, direct, name, arguments, responses), recordCall(t, around, "far_"+name, arguments, responses)
		if !slices.Equal(got, want) {
			t.Fatalf("with %s\n got %s\nwant %s", arguments, strings.Join(got, "\n     "), strings.Join(want, "\n     "))
		}
	}
}

const roundTripCapabilities = `{"elicitation":{"form":{},"url":{}}}`

// recordCall returns all that a host sees of a call, less what names one hop.
func recordCall(t *testing.T, host *bridgetest.Client, name, arguments string, responses []string) (seen []string) {
	for retry := ""; ; {
		params := fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":"p"}%s}`, name, arguments, retry)
		response := host.Modern(core.MethodCallTool, params, roundTripCapabilities)
		m := response.Next()
		for ; m.Kind == jsonrpc.Notification; m = response.Next() {
			seen = append(seen, canonicalizeJSON(t, m.Params))
		}
		if m.Error != nil {
			return append(seen, canonicalizeJSON(t, m.Error))
		}
		if string(jsonrpc.Get(m.Result, "resultType")) != `"input_required"` {
			meta := jsonrpc.AppendObject(nil, jsonrpc.Get(m.Result, "_meta"), jsonrpc.Member{Key: core.MetaServerInfo})
			return append(seen, canonicalizeJSON(t, jsonrpc.AppendObject(nil, m.Result, jsonrpc.Member{Key: "_meta", Value: meta})))
		}
		if len(responses) == 0 {
			return append(seen, "one input request too many: "+string(m.Result))
		}
		for key, inputRequest := range jsonrpc.Members(jsonrpc.Get(m.Result, "inputRequests")) {
			seen = append(seen, canonicalizeJSON(t, inputRequest))
			retry = fmt.Sprintf(`,"requestState":%s,"inputResponses":{%s:%s}`, jsonrpc.Get(m.Result, "requestState"), key, responses[0])
		}
		responses = responses[1:]
	}
}

// canonicalizeJSON sorts keys, and keeps each number as it is written.
func canonicalizeJSON(t *testing.T, data []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value any
	bridgetest.Must(t, decoder.Decode(&value))
	sorted, err := json.Marshal(value)
	bridgetest.Must(t, err)
	return string(sorted)
}

type roundTripGenerator struct{ *rand.Rand }

func (g roundTripGenerator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// optionalMember returns a member to follow others, or nothing.
func (g roundTripGenerator) optionalMember(key, value string) string {
	return g.oneOf("", fmt.Sprintf(",%q:%s", key, value))
}

func (g roundTripGenerator) randomArray(maxCount int, element func(i int) string) string {
	elements := make([]string, g.IntN(maxCount+1))
	for i := range elements {
		elements[i] = element(i)
	}
	return strings.Join(elements, ",")
}

func (g roundTripGenerator) randomText() string {
	return g.oneOf(`""`, `"plain"`, `"two\nlines \"quoted\" <b>"`, `"日本語 \ud83d\ude00"`, `"{\"a\":1}"`, `"cancel"`)
}

func (g roundTripGenerator) randomValue(depth int) string {
	if depth == 0 {
		return g.oneOf(g.randomText(), "null", "false", "1.10", "9007199254740993", "-1e2", "[]", "{}")
	}
	return g.oneOf(g.randomValue(0), g.randomObject(depth), "["+g.randomArray(3, func(int) string { return g.randomValue(depth - 1) })+"]")
}

func (g roundTripGenerator) randomObject(depth int) string {
	return "{" + g.randomArray(3, func(i int) string { return fmt.Sprintf(`"k_%d":%s`, i, g.randomValue(depth-1)) }) + "}"
}

func (g roundTripGenerator) randomSchema() string {
	return `{"type":"object","properties":{` + g.randomArray(3, func(i int) string {
		return fmt.Sprintf(`"p%d":{"type":%s%s}`, i, g.oneOf(`"string"`, `"integer","maximum":9007199254740993`, `"boolean"`), g.optionalMember("description", g.randomText()))
	}) + "}" + g.optionalMember("required", "[]") + "}"
}

func (g roundTripGenerator) randomTool(name string) string {
	return fmt.Sprintf(`{"name":%q,"inputSchema":%s`, name, g.randomSchema()) + g.optionalMember("title", g.randomText()) + g.optionalMember("description", g.randomText()) +
		g.optionalMember("outputSchema", g.randomSchema()) + g.optionalMember("_meta", g.randomObject(2)) +
		g.optionalMember("annotations", `{"readOnlyHint":`+g.oneOf("true", "false")+g.optionalMember("destructiveHint", "false")+"}") + "}"
}

func (g roundTripGenerator) randomBlock(int) string {
	return g.oneOf(
		`{"type":"text","text":`+g.randomText(),
		`{"type":"image","data":"AAEC","mimeType":`+g.oneOf(`"image/png"`, `"application/pdf"`),
		`{"type":"audio","data":"","mimeType":"audio/wav"`,
		`{"type":"resource_link","uri":"file:///a%20b","name":`+g.randomText()+g.optionalMember("mimeType", `"text/plain"`)+g.optionalMember("size", "7"),
		`{"type":"resource","resource":{"uri":"x://y/z",`+g.oneOf(`"blob":"AAEC"`, `"text":`+g.randomText())+g.optionalMember("mimeType", `"image/png"`)+"}",
		`{"type":"future","payload":`+g.randomValue(1),
	) + g.oneOf("", g.optionalMember("annotations", `{"priority":0.50,"audience":[]}`)+g.optionalMember("_meta", g.randomObject(1))) + "}"
}

func (g roundTripGenerator) randomInputResponse() string {
	return g.oneOf(`{"action":"accept","content":{"p0":`+g.randomText()+`}}`, `{"action":"accept"}`, `{"action":"decline"}`, `{"action":"cancel"}`)
}

func (g roundTripGenerator) randomArguments() string {
	progress := g.randomArray(3, func(i int) string {
		return fmt.Sprintf(`{"progress":%d.50`, i) + g.optionalMember("total", "4") + g.optionalMember("message", g.randomText()) + "}"
	})
	inputRequests := g.randomArray(2, func(int) string {
		return `{"message":` + g.randomText() + g.oneOf(`,"mode":"url","url":"https://example.com/in"`, g.optionalMember("mode", `"form"`)+`,"requestedSchema":`+g.randomSchema()) + "}"
	})
	result := `"result":{"content":[` + g.randomArray(4, g.randomBlock) + "]" + g.optionalMember("structuredContent", g.oneOf(g.randomObject(2), g.randomValue(1))) +
		g.optionalMember("isError", g.oneOf("true", "false")) + g.optionalMember("unheardOf", g.randomValue(1)) + "}"
	failure := `"error":{"code":` + g.oneOf("-32603", "-32001", "7") + `,"message":` + g.randomText() + g.optionalMember("data", g.randomObject(1)) + "}"
	return fmt.Sprintf(`{"progress":[%s],"inputRequests":[%s],%s}`, progress, inputRequests, g.oneOf(result, result, result, failure))
}
