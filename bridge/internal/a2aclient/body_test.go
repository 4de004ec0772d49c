package a2aclient

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpclient"
)

func TestLargeBodyEqualsItsPlainEncoding(t *testing.T) {
	params := &a2a.Request{Op: a2a.Send, Message: a2a.Message{ID: newID(), Parts: []a2a.Part{
		{Value: []byte(`"` + strings.Repeat("x", budget.SmallMessage) + `"`)},
		{Kind: a2a.DataPart, Value: []byte(`{"a":1.10}`)},
		{Kind: a2a.DataPart, Value: []byte(`[1]`)},
		{Kind: a2a.RawPart, Value: []byte(`"YQ=="`), Filename: []byte(`"a"`)},
		{Kind: a2a.URLPart, Value: []byte(`"https://example.com"`)},
	}}}
	for binding, dialects := range map[string][]a2a.Dialect{a2a.BindingJSONRPC: {a2a.V1, a2a.V03, a2a.Draft}, a2a.BindingHTTP: {a2a.V1, a2a.V03Proto}} {
		for _, dialect := range dialects {
			e := &endpoint{binding: binding, dialect: dialect}
			got, err := io.ReadAll(httpclient.NewRequest(t.Context(), http.MethodPost, nil, nil, encodeBody(e, params)).Body)
			if err != nil || !bytes.Equal(got, encodeJSON(e, params, 0)) {
				t.Errorf("%s, %v: got %s, with the error %v", binding, dialect, bytes.ReplaceAll(got, []byte("xx"), nil), err)
			}
		}
	}
}
