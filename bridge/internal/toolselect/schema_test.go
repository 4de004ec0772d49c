package toolselect

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
)

func TestExampleOfANestedSchemaIsValid(t *testing.T) {
	schema := ParseSchema([]byte(`{"type":"object","required":["list","when","small","pick"],"properties":{
		"list":{"type":"array","minItems":2,"items":{"type":"object","required":["id"],"properties":{"id":{"type":"string","minLength":9}}}},
		"when":{"type":["null","string"],"format":"date"},"small":{"type":"integer","exclusiveMaximum":-3},"pick":{"type":"string","oneOf":[{"const":"a"}]}}}`))
	if err := schema.Validate(schema.Example()); err != nil || schema.validator == nil {
		t.Errorf("%s: %v", schema.Example(), err)
	}
}

func TestExampleOfARecursiveSchemaIsBounded(t *testing.T) {
	const self = `{"type":"array","minItems":60000,"items":{"$ref":"#/$defs/self"}}`
	schema := ParseSchema([]byte(`{"required":["a"],"properties":{"a":` + self + `},"$defs":{"self":` + self + `}}`))
	if example := schema.Example(); len(example) > 2000 || !json.Valid(example) {
		t.Errorf("%d bytes: %.100s", len(example), example)
	}
}

func TestFractionalMultipleOfIsLeftToTheServer(t *testing.T) {
	schema := ParseSchema([]byte(`{"properties":{"price":{"type":"number","multipleOf":0.01},"list":{"items":{"multipleOf":1e-2}},"pairs":{"multipleOf":2}}}`))
	for object, isValid := range map[string]bool{`{"price":19.99}`: true, `{"list":[0.07]}`: true, `{"price":"x"}`: false, `{"pairs":3}`: false} {
		if err := schema.Validate([]byte(object)); (err == nil) != isValid {
			t.Errorf("%s: %v", object, err)
		}
	}
}

func TestParseForm(t *testing.T) {
	const (
		age   = `{"type":"object","properties":{"age":{"type":"integer"}}}`
		two   = `{"type":"object","required":["a","b"],"properties":{"a":{"type":"string"},"b":{"type":"boolean"}}}`
		empty = `{"type":"object","properties":{}}`
	)
	for _, c := range []struct{ schema, message, want string }{
		{age, `41`, `{"age":41}`},
		{age, `41 + For context: + [root] said: 42`, `{"age":41}`},
		{age, `data {"age":41}`, `{"age":41}`},
		{age, `41 + 42`, ``},
		{age, `old`, ``},
		{two, `a=1 b=no`, `{"a":"1","b":false}`},
		{two, `yes`, ``},
		{empty, `ok`, `{}`},
		{empty, `maybe`, ``},
	} {
		got, err := ParseSchema([]byte(c.schema)).ParseForm(parseMessage(c.message))
		if (err == nil) != (c.want != "") || err == nil && string(got) != c.want {
			t.Errorf("%q for %s: got %s, %v", c.message, c.schema, got, err)
		}
	}
}

func TestValidateAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	choose := func(options ...string) string { return options[random.IntN(len(options))] }
	chooseProperty := func() string {
		return choose(`{"type":"string"}`, `{"type":"number","description":"d"}`, `{"type":"boolean"}`, `{"type":"integer"}`,
			`{"type":"string","minLength":2}`, `{"type":["string","null"]}`, `{}`, `false`)
	}
	for range 2000 {
		raw := fmt.Appendf(nil, `{"type":"object","properties":{"a":%s,"b":%s}%s%s}`, chooseProperty(), chooseProperty(),
			choose(``, `,"required":["a"]`, `,"patternProperties":{"^c":{"type":"string"}}`, `,"minProperties":2`, `,"allOf":[{"properties":{"b":{"$ref":"#/properties/a"}}}]`),
			choose(``, `,"additionalProperties":false`, `,"additionalProperties":{"type":"number"}`))
		var members []string
		for _, name := range []string{"a", "b", "c"} {
			if random.IntN(3) > 0 {
				members = append(members, `"`+name+`":`+choose(`"x"`, `"xy"`, `1`, `-1.5`, `true`, `null`, `[]`, `{}`))
			}
		}
		object := []byte("{" + strings.Join(members, ",") + "}")
		var whole jsonschema.Schema
		var decoded any
		if err := errors.Join(json.Unmarshal(raw, &whole), json.Unmarshal(object, &decoded)); err != nil {
			t.Fatal(err)
		}
		resolved, err := whole.Resolve(nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := ParseSchema(raw).Validate(object), resolved.Validate(decoded); (got == nil) != (want == nil) {
			t.Fatalf("%s under %s: got %v, want %v", object, raw, got, want)
		}
	}
}
