// Command scripted is a stdio MCP server of 2026-07-28 that does what each call's
// arguments say. Its argument names a file with the JSON array of its tools.
//
// A call reports each of arguments.progress, requests each of arguments.inputRequests,
// and then ends with arguments.error or arguments.result. The result's _meta
// also gets the arguments and the input responses, as they arrived.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func main() {
	tools, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	const cacheable = `"resultType":"complete","ttlMs":0,"cacheScope":"public"`
	lines := bufio.NewScanner(os.Stdin)
	for lines.Buffer(nil, core.DefaultMaxMessage); lines.Scan(); {
		var m core.Message
		if m.Parse(lines.Bytes()) != nil || m.Kind != jsonrpc.Request {
			continue
		}
		outcome := `"error":{"code":-32601,"message":"no such method"}`
		switch string(m.Method) {
		case core.MethodDiscover:
			outcome = `"result":{` + cacheable + `,"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}`
		case core.MethodListTools:
			outcome = fmt.Sprintf(`"result":{%s,"tools":%s}`, cacheable, tools)
		case core.MethodCallTool:
			outcome = handleCall(&m)
		}
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", m.ID, outcome)
	}
}

func handleCall(m *core.Message) string {
	order := func(key string) []byte { return jsonrpc.Get(m.Arguments, key) }
	// The request state is the responses so far, as an object.
	responses := jsonrpc.Text(m.RequestState)
	if responses == nil {
		for params := range jsonrpc.Elements(order("progress")) {
			params = jsonrpc.AppendObject(nil, params, jsonrpc.Member{Key: "progressToken", Value: m.ProgressToken})
			fmt.Printf("%s\n", core.NewNotification(core.MethodProgress, params).Raw)
		}
	}
	for key, response := range jsonrpc.Members(m.InputResponses) {
		responses = jsonrpc.AppendObject(nil, responses, jsonrpc.Member{Key: string(jsonrpc.Text(key)), Value: response})
	}
	for i, params := range slices.Collect(jsonrpc.Elements(order("inputRequests"))) {
		if key := fmt.Sprint("q", i); jsonrpc.Get(responses, key) == nil {
			return fmt.Sprintf(`"result":{"resultType":"input_required","requestState":%s,"inputRequests":{%q:{"method":"elicitation/create","params":%s}}}`,
				jsonrpc.String(jsonrpc.AppendObject(nil, responses)), key, params)
		}
	}
	if failure := order("error"); failure != nil {
		return `"error":` + string(failure)
	}
	meta := jsonrpc.Object(jsonrpc.Member{Key: "arguments", Value: m.Arguments}, jsonrpc.Member{Key: "inputResponses", Value: responses})
	return `"result":` + string(jsonrpc.AppendObject(nil, order("result"),
		jsonrpc.Member{Key: "resultType", Value: []byte(`"complete"`)}, jsonrpc.Member{Key: "_meta", Value: meta}))
}
