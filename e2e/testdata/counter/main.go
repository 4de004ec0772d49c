// Command counter is a stdio MCP server whose one tool appends its text, as a
// line, to the file named by the first argument, and then returns that text. The
// file therefore counts the runs of each call, across crashes.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func main() {
	runs, err := os.OpenFile(os.Args[1], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	var m core.Message
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if m.Parse(lines.Bytes()) != nil || m.Kind != jsonrpc.Request {
			continue
		}
		const response = `{"jsonrpc":"2.0","id":%s,%s}` + "\n"
		switch string(m.Method) {
		case core.MethodInitialize:
			fmt.Printf(response, m.ID, `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"counter","version":"1"}}`)
		case core.MethodListTools:
			fmt.Printf(response, m.ID, `"result":{"tools":[{"name":"count","inputSchema":{"type":"object"}}]}`)
		case core.MethodCallTool:
			text := jsonrpc.Get(m.Arguments, "text")
			if _, err := fmt.Fprintf(runs, "%s\n", jsonrpc.Text(text)); err != nil {
				log.Fatal(err)
			}
			fmt.Printf(response, m.ID, `"result":{"content":[{"type":"text","text":`+string(text)+`}]}`)
		default:
			fmt.Printf(response, m.ID, `"error":{"code":-32601,"message":"no such method"}`)
		}
	}
}
