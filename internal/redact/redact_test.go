package redact

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agentbridge/agentbridge/internal/alloctest"
)

func TestEncodedFormsAreRedacted(t *testing.T) {
	const secret = "k/e+y\"<é😀>\\%\n1"
	redactor := New(Secret{Value: secret})
	marshalled, _ := json.Marshal(secret)
	for _, form := range []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), string(marshalled[1 : len(marshalled)-1]),
		`\u006b\/e\u002By\u0022<\u00E9\ud83d\uDE00>\\%\n1`,
	} {
		text, want := "a "+form+" b "+form, "a [redacted] b [redacted]"
		if got := redactor.String(text); got != want {
			t.Errorf("String(%q) = %q", text, got)
		}
		got, err := io.ReadAll(redactor.NewReader(iotest.OneByteReader(strings.NewReader(text))))
		if err != nil || string(got) != want {
			t.Errorf("reader of %q returned %q, %v", text, got, err)
		}
	}
}

func TestLongestSecretWins(t *testing.T) {
	redactor := New(Secret{"token", "$A"}, Secret{"token-long", "$B"}, Secret{})
	got, _ := io.ReadAll(redactor.NewReader(iotest.OneByteReader(strings.NewReader("token-long token- token"))))
	if want := "$B $A- $A"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReaderDoesNotDelayOtherText(t *testing.T) {
	source := io.MultiReader(strings.NewReader("ready\nsec"), strings.NewReader("ond"))
	buffer := make([]byte, 64)
	n, _ := New(Secret{Value: "secret"}).NewReader(source).Read(buffer)
	if got := string(buffer[:n]); got != "ready\n" {
		t.Errorf("the first read returned %q", got)
	}
}

func TestJSONStaysValid(t *testing.T) {
	redactor := New(Secret{Value: "nabcdef"}, Secret{Value: "123456"}, Secret{Value: `a","b`})
	got := redactor.JSON([]byte(`["\nabcdef","x nabcde\u0066",123456,"\u123456","a","b","a\",\"b"]`))
	if want := `["\nabcdef","x [redacted]",123456,"\u123456","a","b","[redacted]"]`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestErrorKeepsItsCause(t *testing.T) {
	err := New(Secret{Value: "hunter2"}).Error(fmt.Errorf("hunter2: %w", io.EOF))
	if err.Error() != "[redacted]: EOF" || !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestTextWithoutSecretsDoesNotAllocate(t *testing.T) {
	redactor, text := New(Secret{Value: "hunter2"}), []byte(`{"text":"hunter \u0068 100%"}`)
	if n := alloctest.Count(10, 0, func() { redactor.Bytes(text); redactor.JSON(text) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzRedactor(f *testing.F) {
	f.Add(`a\b%25`, `x a\\b%25 a\b%25 a\`)
	f.Add(`ab%`, `["ab%","\u0061b%25"]`)
	f.Fuzz(func(t *testing.T, secret, text string) {
		redactor := New(Secret{secret, "\x7f"})
		whole := redactor.Bytes([]byte(text))
		if secret != "" && !strings.Contains(secret, "\x7f") && bytes.Contains(whole, []byte(secret)) {
			t.Errorf("%q still has the secret", whole)
		}
		streamed, _ := io.ReadAll(redactor.NewReader(iotest.OneByteReader(strings.NewReader(text))))
		if !bytes.Equal(streamed, whole) {
			t.Errorf("the reader returned %q, and Bytes %q", streamed, whole)
		}
		if got := redactor.JSON([]byte(text)); json.Valid([]byte(text)) && !json.Valid(got) {
			t.Errorf("%q is not valid JSON", got)
		}
	})
}
