package mcpheader

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func newLookup(header map[string]string) Lookup {
	values := map[string][]byte{}
	for name, value := range header {
		values[name] = append([]byte{}, value...)
	}
	return func(name string) []byte { return values[name] }
}

func TestEncode(t *testing.T) {
	for text, want := range map[string]string{
		"":              "",
		"eu west":       "eu west",
		"=?BASE64?x?=":  "=?BASE64?x?=",
		"Zürich":        "=?base64?WsO8cmljaA==?=",
		" a":            "=?base64?IGE=?=",
		"a\r\nX: y":     "=?base64?YQ0KWDogeQ==?=",
		"=?base64?YQ?=": "=?base64?PT9iYXNlNjQ/WVE/PQ==?=",
	} {
		if got := Encode([]byte(text)); got != want {
			t.Errorf("Encode(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestDecodeRejectsMalformedValues(t *testing.T) {
	for _, value := range []string{"=?base64?YQ?=", "=?base64?Y!==?=", "=?base64?=", "é", "a\x00"} {
		if text, ok := Decode([]byte(value)); ok {
			t.Errorf("Decode(%q) = %q", value, text)
		}
	}
}

func FuzzEncodeRoundTrips(f *testing.F) {
	for _, seed := range []string{"", "a b", "\ta", "世界", "=?base64?=", "=?base64??="} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		value := Encode(text)
		got, ok := Decode([]byte(strings.TrimSpace(value)))
		if !ok || !bytes.Equal(got, text) || !httpguts.ValidHeaderFieldValue(value) {
			t.Fatalf("%q became %q and then %q", text, value, got)
		}
	})
}

func TestCheck(t *testing.T) {
	const meta = `"_meta":{"` + core.MetaVersion + `":"2026-07-28"}`
	for _, c := range []struct {
		method, params string
		change         map[string]string
		omit, reason   string
	}{
		{method: "tools/call", params: `"name":"a"`},
		{method: "tools/call", params: `"name":"\u0061"`, change: map[string]string{Name: "=?base64?YQ==?="}},
		{method: "tools/call", params: `"name":"A"`, reason: Name},
		{method: "tools/call", params: `"name":""`, omit: Name, reason: Name},
		{method: "tools/call", params: `"name":"a"`, omit: Method, reason: Method},
		{method: "tools/call", params: `"name":"a"`, omit: Version, reason: Version},
		{method: "tools/call", params: `"name":"a"`, change: map[string]string{Version: "2025-11-25"}, reason: Version},
		{method: "resources/read", params: `"uri":"b"`, reason: Name},
		{method: "tasks/get", params: `"taskId":"b"`, reason: Name},
		{method: "tools/list", params: `"name":"b"`, omit: Name},
	} {
		header := map[string]string{Version: "2026-07-28", Method: c.method, Name: "a"}
		maps.Copy(header, c.change)
		delete(header, c.omit)
		err := Check(core.NewRequest(c.method, []byte("{"+c.params+","+meta+"}")), newLookup(header))
		if (err != nil) != (c.reason != "") || err != nil && (err.Code != core.CodeHeaderMismatch || !strings.Contains(err.Message, c.reason)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

const schema = `{"type":"object","properties":{
	"region":{"type":["string","null"],"x-mcp-header":"region"},
	"page":{"properties":{"size":{"type":"integer","x-mcp-header":"Size"}}},
	"dry":{"type":"boolean","x-mcp-header":"Dry"},
	"x-mcp-header":{"type":"object","default":{"x-mcp-header":1}}}}`

func mustParse(t *testing.T) Params {
	t.Helper()
	params, err := ParseSchema([]byte(schema))
	if err != nil {
		t.Fatal(err)
	}
	return params
}

func TestHeadersPassTheirOwnCheck(t *testing.T) {
	params := mustParse(t)
	for arguments, want := range map[string]map[string]string{
		`{}`:                                  {},
		`{"region":null,"page":7,"dry":[]}`:   {},
		`{"region":"","dry":false}`:           {"Mcp-Param-Region": "", "Mcp-Param-Dry": "false"},
		`{"region":"\n","page":{"size":1e2}}`: {"Mcp-Param-Region": "=?base64?Cg==?=", "Mcp-Param-Size": "100"},
	} {
		got := maps.Collect(params.Headers([]byte(arguments)))
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", arguments, got, want)
		}
		if err := params.Check([]byte(arguments), newLookup(got)); err != nil {
			t.Errorf("%s: %v", arguments, err)
		}
	}
}

func TestParamsCheckRejects(t *testing.T) {
	params := mustParse(t)
	for arguments, header := range map[string]map[string]string{
		`{"region":"eu"}`:                    {},
		`{"region":null}`:                    {"Mcp-Param-Region": "eu"},
		`{"region":"42"}`:                    {"Mcp-Param-Region": "42.0"},
		`{"region":"eu","\u0072egion":"us"}`: {"Mcp-Param-Region": "us"},
		`{"dry":true}`:                       {"Mcp-Param-Dry": "True"},
		`{"page":{"size":16}}`:               {"Mcp-Param-Size": "0x1p4"},
		`{"page":{"size":9007199254740993}}`: {"Mcp-Param-Size": "9007199254740992"},
	} {
		if err := params.Check([]byte(arguments), newLookup(header)); err == nil || err.Code != core.CodeHeaderMismatch {
			t.Errorf("%s with %v: got %v", arguments, header, err)
		}
	}
}

func TestParseSchemaRejects(t *testing.T) {
	const good = `{"type":"string","x-mcp-header":"A"}`
	for schema, want := range map[string]string{
		`{"properties":{"a":{"type":"string","x-mcp-header":""}}}`:                   "not a header name",
		`{"properties":{"a":{"type":"string","x-mcp-header":"a b"}}}`:                "not a header name",
		`{"properties":{"a":{"type":"string","x-mcp-header":7}}}`:                    "not a header name",
		`{"properties":{"a":{"type":"number","x-mcp-header":"A"}}}`:                  "not a string",
		`{"properties":{"a":{"type":["null"],"x-mcp-header":"A"}}}`:                  "not a string",
		`{"properties":{"a":` + good + `,"b":{"type":"string","x-mcp-header":"a"}}}`: "twice",
		`{"properties":{"a":{"items":` + good + `}}}`:                                "alone",
		`{"anyOf":[{"properties":{"a":` + good + `}}]}`:                              "alone",
		`{"$defs":{"a":` + good + `}}`:                                               "alone",
		good:                                                                         "alone",
		strings.Repeat(`{"not":`, 100) + good + strings.Repeat("}", 100):             "deep",
	} {
		if _, err := ParseSchema([]byte(schema)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", schema, err, want)
		}
	}
}

func FuzzSchemaAndArguments(f *testing.F) {
	f.Add([]byte(schema), []byte(`{"region":"é","page":{"size":-0.0},"dry":true}`))
	f.Fuzz(func(t *testing.T, schema, arguments []byte) {
		schema, err1 := jsonrpc.Validate(schema)
		arguments, err2 := jsonrpc.Validate(arguments)
		if err1 != nil || err2 != nil {
			return
		}
		params, _ := ParseSchema(schema)
		err := params.Check(arguments, newLookup(maps.Collect(params.Headers(arguments))))
		if err != nil && !strings.Contains(err.Message, "repeated") {
			t.Fatal(err)
		}
	})
}

func TestChecksDoNotAllocate(t *testing.T) {
	params := mustParse(t)
	request := core.NewRequest("tools/call", []byte(`{"name":"a","arguments":{"region":"eu","page":{"size":42.0},"dry":true}}`))
	header := newLookup(map[string]string{
		Version: "2026-07-28", Method: "tools/call", Name: "a",
		"Mcp-Param-Region": "eu", "Mcp-Param-Size": "42", "Mcp-Param-Dry": "true",
	})
	plain := []byte(`{"properties":{"a":{"type":"string"}}}`)
	allocations := alloctest.Count(100, 0, func() {
		if none, err := ParseSchema(plain); none != nil || err != nil || Check(request, header) != nil || params.Check(request.Arguments, header) != nil {
			t.Fatal("refused")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
