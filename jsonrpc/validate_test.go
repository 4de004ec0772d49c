package jsonrpc_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// everyToken has each kind of token, and more long values than a message records.
var everyToken = `{"jsonrpc":"2.0","id":-1.50e+3,"result":{"a":"` + strings.Repeat("plain é ", 40) + `",` +
	`"b":[` + strings.Repeat(`{ "k" :[0, 1E9,true,false,null],"":{}},`, 7) + `[]],` +
	`"c":"` + strings.Repeat(`\"\\\/\b\f\n\r\t\u00aF `, 12) + `","d":"` + strings.Repeat("x", 256) + `","isError":true}}`

// checkValidation compares Validate and Parse with encoding/json, and returns the input if it is valid.
func checkValidation(t *testing.T, input []byte) []byte {
	t.Helper()
	isValid := json.Valid(bytes.TrimPrefix(input, []byte("\ufeff")))
	data, err := jsonrpc.Validate(bytes.Clone(input))
	if isValid != (err == nil) {
		t.Fatalf("%.2000q: encoding/json says %v, and Validate says %v", input, isValid, err)
	}
	var m jsonrpc.Message
	if err := m.Parse(bytes.Clone(input)); !bytes.Equal(m.Raw, data) || !isValid && jsonrpc.AsError(err).Code != jsonrpc.CodeParse {
		t.Fatalf("%.2000q: Validate returns %.100q, and Parse %.100q, %v", input, data, m.Raw, err)
	}
	if bytes.ContainsAny(data, "\r\n") {
		t.Fatalf("%.2000q keeps a line break", input)
	}
	for _, payload := range [][]byte{m.Params, m.Result} {
		var got, want [][]byte
		for key, value := range m.Members(payload) {
			got = append(got, key, value)
		}
		for key, value := range jsonrpc.Members(payload) {
			want = append(want, key, value)
		}
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("got the members %q, want %q", got, want)
		}
	}
	return data
}

func TestValidationAgreesWithEncodingJSONAfterAnyOneEdit(t *testing.T) {
	valid := []byte(everyToken)
	if checkValidation(t, valid) == nil {
		t.Fatal("the unedited message is rejected")
	}
	for i := range valid {
		checkValidation(t, valid[:i])
		checkValidation(t, slices.Concat(valid[:i], valid[i+1:]))
		for _, c := range []byte("\x00\x1f\n\r !\"#+,-.0:G[\\]eu{}\x7f\xa2\xdc\xff") {
			checkValidation(t, slices.Concat(valid[:i], []byte{c}, valid[i+1:]))
		}
	}
}

func TestNestingIsLimitedOnlyInInput(t *testing.T) {
	nest := func(depth int) []byte {
		return []byte(`{"jsonrpc":"2.0","id":1,"result":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}")
	}
	if checkValidation(t, nest(10_000)) == nil || checkValidation(t, nest(10_001)) != nil {
		t.Error("the limit is not 10,000 levels")
	}
	if err := new(jsonrpc.Message).Scan(nest(10_005)); err != nil {
		t.Errorf("a message built around the deepest input: %v", err)
	}
}
