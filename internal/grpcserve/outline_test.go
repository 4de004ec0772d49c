package grpcserve

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/internal/a2a/a2agrpc"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestOutlineEncodesAsProtoJSONDoes(t *testing.T) {
	text := strings.Repeat(`é\n\\\"\ud83d\ude00😀x`, pieceSize/8)
	binary := bytes.Repeat([]byte{0xfb, 0xff, 0, 1, 2, 3, 0xfe}, pieceSize/4)
	standard := base64.StdEncoding.EncodeToString(binary)
	for name, c := range map[string]struct {
		part                 string
		isExtracted, isValid bool
	}{
		"text":           {`{"text":"` + text + `"}`, true, true},
		"two parts":      {`{"text":"` + text + `"},{"text":"small"},{"raw":"` + standard + `","filename":"f"}`, true, true},
		"URL base64":     {`{"raw":"` + base64.RawURLEncoding.EncodeToString(binary) + `"}`, true, true},
		"data":           {`{"data":{"n":1,"raw":"` + standard + `","list":[true,"` + text + `"]}}`, true, true},
		"unknown member": {`{"text":"small","unknown":"` + text + `"}`, true, true},
		"escaped base64": {`{"raw":"` + strings.ReplaceAll(standard, "/", `\/`) + `"}`, false, true},
		"small values":   {`{"data":[` + strings.Repeat(`"value",`, pieceSize/4) + `0]}`, false, true},
		"lone surrogate": {`{"text":"` + text + `\ud83d"}`, true, false},
		"bad base64":     {`{"raw":"` + standard + `!!!!"}`, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			result := fmt.Appendf(nil, `{"task":{"id":"t","artifacts":[{"parts":[%s],"name":"n"}],"metadata":{"a":1}}}`, c.part)
			got, want := new(pb.SendMessageResponse), new(pb.SendMessageResponse)
			wantErr := a2agrpc.FromJSON(result, want)
			o := newOutline(result)
			pieces, err := o.encode(new(pb.SendMessageResponse))
			if (err == nil) != c.isValid || (wantErr == nil) != c.isValid || (len(o.json) < minExtractedSize) != c.isExtracted {
				t.Fatalf("the outline has %d bytes; encode returned %v, and ProtoJSON %.200v", len(o.json), err, wantErr)
			}
			if err := proto.Unmarshal(slices.Concat(pieces...), got); c.isValid && (err != nil || !proto.Equal(got, want)) {
				t.Errorf("the message differs from ProtoJSON's: %v", err)
			}
		})
	}
}

func FuzzFindPieceEnd(f *testing.F) {
	for size := range uint8(30) {
		f.Add(`é\n\\u\"\ud83d\uDE00😀\u0041`, size)
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		unquote := func(text string) string { return string(jsonrpc.Text([]byte(`"` + text + `"`))) }
		if !jsontext.Value(`"` + text + `"`).IsValid() {
			return
		}
		end := findPieceEnd([]byte(text), int(size)+1)
		if end <= min(int(size), len(text)-1) || !jsontext.Value(`"`+text[:end]+`"`).IsValid() || unquote(text[:end])+unquote(text[end:]) != unquote(text) {
			t.Errorf("%q is split at %d for a size of %d", text, end, int(size)+1)
		}
	})
}
