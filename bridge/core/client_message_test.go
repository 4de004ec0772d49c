package core_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestParseFromClient(t *testing.T) {
	const request, response = `{"jsonrpc":"2.0","id":1,"method":"m"`, `{"jsonrpc":"2.0","id":1`
	for in, want := range map[string]string{
		request + `,"params":{"a":null , "_meta":{"b":null}}}`:         "", // untouched
		response + `,"result":null}`:                                   "",
		request + `,"params":null}`:                                    request + `}`,
		request + `,"params":{"_meta":null,"a":1.10}}`:                 request + `,"params":{"a":1.10}}`,
		request + `,"params":{"_meta":{"progressToken":null,"b":[]}}}`: request + `,"params":{"_meta":{"b":[]}}}`,
		response + `,"result":{},"error":null}`:                        response + `,"result":{}}`,
		response + `,"result":null,"error":{"code":1}}`:                response + `,"error":{"code":1}}`,
	} {
		if want == "" {
			want = in
		}
		var m core.Message
		if err := m.ParseFromClient([]byte(in)); err != nil || string(m.Raw) != want {
			t.Errorf("%s gave %s, %v", in, m.Raw, err)
		}
	}
	for params, culprit := range map[string]string{`5`: "params", `[]`: "params", `{"_meta":"x"}`: "_meta"} {
		var m core.Message
		if err := m.ParseFromClient([]byte(request + `,"params":` + params + `}`)); err == nil || !strings.Contains(err.Error(), culprit) || string(m.ID) != "1" {
			t.Errorf("%s gave %v, under the id %s", params, err, m.ID)
		}
	}
}

// What a front lets through fits MCP's envelope, as encoding/json reads it.
func FuzzParseFromClient(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","_meta":{"progressToken":null}}}`)
	f.Add(`{"jsonrpc":"2.0","method":"m","par\u0061ms":null}`)
	f.Add(`{"jsonrpc":"2.0","id":1,"result":{},"error":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		var m core.Message
		data, err := jsonrpc.Validate([]byte(text))
		if err != nil || m.ParseFromClient(data) != nil {
			return
		}
		var envelope, params map[string]json.RawMessage
		if err := json.Unmarshal(m.Raw, &envelope); err != nil {
			t.Fatalf("%s: %v", m.Raw, err)
		}
		if raw := envelope["params"]; raw != nil && (json.Unmarshal(raw, &params) != nil || params == nil) {
			t.Errorf("the params of %s are no object", m.Raw)
		}
		if meta := params["_meta"]; meta != nil && meta[0] != '{' || envelope["result"] != nil && envelope["error"] != nil {
			t.Errorf("%s passed", m.Raw)
		}
	})
}
