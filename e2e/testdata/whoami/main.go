// Command whoami is a stdio MCP server of 2025-11-25 whose tools show what a
// child is given: "env" returns its environment and the call's params, "ask"
// returns the response to an elicitation, and "wait" returns once a file exists.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

type message struct {
	ID, Params, Result json.RawMessage
	Method             string
}

var stdout sync.Mutex

func writeLine(format string, args ...any) {
	stdout.Lock()
	defer stdout.Unlock()
	fmt.Printf(`{"jsonrpc":"2.0",`+format+"}\n", args...)
}

func writeTextResult(id []byte, text string) {
	quoted, _ := json.Marshal(text)
	writeLine(`"id":%s,"result":{"content":[{"type":"text","text":%s}]}`, id, quoted)
}

func main() {
	const schema = `"inputSchema":{"type":"object"}`
	for in := json.NewDecoder(os.Stdin); ; {
		var m message
		if in.Decode(&m) != nil {
			return
		}
		switch {
		case m.ID == nil:
		case m.Method == "": // the response to an elicitation, which had its call's id
			writeTextResult(m.ID, string(m.Result))
		case m.Method == "initialize":
			writeLine(`"id":%s,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"whoami","version":"1"}}`, m.ID)
		case m.Method == "tools/list":
			writeLine(`"id":%s,"result":{"tools":[{"name":"env",%s},{"name":"ask",%[2]s},{"name":"wait",%[2]s}]}`, m.ID, schema)
		case m.Method == "tools/call":
			go handleCall(m)
		default:
			writeLine(`"id":%s,"error":{"code":-32601,"message":"no such method"}`, m.ID)
		}
	}
}

func handleCall(m message) {
	var params struct {
		Name      string
		Arguments struct{ File string }
	}
	_ = json.Unmarshal(m.Params, &params)
	switch params.Name {
	case "ask":
		writeLine(`"id":%s,"method":"elicitation/create","params":{"message":"Who?","requestedSchema":{"type":"object","properties":{"name":{"type":"string"}}}}`, m.ID)
	case "wait":
		for _, err := os.Stat(params.Arguments.File); err != nil; _, err = os.Stat(params.Arguments.File) {
			time.Sleep(10 * time.Millisecond)
		}
		writeTextResult(m.ID, "waited")
	default:
		writeTextResult(m.ID, "\n"+strings.Join(append(os.Environ(), string(m.Params)), "\n"))
	}
}
