package jsonrpc_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

func BenchmarkParse(b *testing.B) {
	var rows strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&rows, `{"id":%d,"name":"user %d","email":"u%d@example.com","tags":["a","b"],"score":%v,"ok":true},`, i, i*i, i%13, float64(i)*1.5)
	}
	table := "[" + rows.String() + "{}]"
	formatResult := func(content string) string { return `{"jsonrpc":"2.0","id":1,"result":{"content":` + content + `}}` }
	for _, c := range []struct{ name, message string }{
		{"progress", `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":12345,"progress":17,"total":1000,"message":"123"}}`},
		{"base64", formatResult(`"` + strings.Repeat("QUJD", 1<<15) + `"`)},
		{"prose", formatResult(`"` + strings.Repeat(`A line of text, with \"a quotation\" in it and then some more words.\n`, 2000) + `"`)},
		{"quoted", formatResult(string(jsonrpc.String(table)))},
		{"structured", formatResult(table)},
	} {
		b.Run(c.name, func(b *testing.B) {
			var m jsonrpc.Message
			data := []byte(c.message)
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				if err := m.Parse(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
