//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// client makes single requests in one session, and keeps the first error.
type client struct {
	*deployment
	session  string
	rejected bool // the error is a 503 or a 429
}

// do makes a request, whose response must hold want.
func (c *client) do(method, body, lastEventID, want string) []byte {
	request, err := http.NewRequestWithContext(c.ctx, method, c.options.URL, strings.NewReader(body))
	c.err = cmp.Or(c.err, err)
	if c.err != nil {
		return nil
	}
	for name, value := range map[string]string{
		"Content-Type": "application/json", "Accept": "application/json, " + sse.ContentType,
		mcpheader.Version: core.Version20251125, mcpheader.Session: c.session, "Last-Event-ID": lastEventID,
	} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	response, err := http.DefaultClient.Do(request)
	c.err = err
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	c.session = cmp.Or(c.session, response.Header.Get(mcpheader.Session))
	responseBody, err := io.ReadAll(response.Body)
	c.err = err
	if err == nil && (response.StatusCode >= http.StatusMultipleChoices || !bytes.Contains(responseBody, []byte(want))) {
		c.err = fmt.Errorf("%s %.100s: got %s, %.200q", method, body, response.Status, responseBody)
		c.rejected = response.StatusCode == http.StatusServiceUnavailable || response.StatusCode == http.StatusTooManyRequests
	}
	return responseBody
}

// assertCount checks that a response holds a text so many times.
func (c *client) assertCount(responseBody []byte, text string, times int) {
	if got := bytes.Count(responseBody, []byte(text)); c.err == nil && got != times {
		c.err = fmt.Errorf("a response holds %s %d times, not %d", text, got, times)
	}
}

func (c *client) sendRequest(method, params, want string) []byte {
	return c.do(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params), "", want)
}

func (c *client) callTool(tool, arguments, want string) []byte {
	return c.sendRequest(core.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":1}}`, tool, arguments), want)
}

func (c *client) openSession() {
	c.session = ""
	c.sendRequest(core.MethodInitialize, `{"protocolVersion":"`+core.Version20251125+`","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`, "serverInfo")
	c.do(http.MethodPost, `{"jsonrpc":"2.0","method":"`+core.MethodInitialized+`"}`, "", "")
}
