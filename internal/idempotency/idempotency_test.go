package idempotency

import (
	"strings"
	"testing"
)

func TestParseKey(t *testing.T) {
	longest := strings.Repeat("k", MaxKeyLength)
	for value, want := range map[string]string{
		`"a b"`: "a b", "a": "a", `"` + longest + `"`: longest, longest + "k": "", `""`: "", "": "", "é": "", "a\tb": "",
	} {
		got, err := ParseKey([]byte(value))
		if string(got) != want || (err != nil) != (want == "") {
			t.Errorf("ParseKey(%q) = %q, %v", value, got, err)
		}
	}
}
