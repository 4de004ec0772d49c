package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const clientInfo = `{"name":"bridge-loadtest","version":"1.0.0"}`

// session is what the requests of one MCP client have in common.
type session struct {
	modern     bool
	version    string // empty until the handshake
	id         string
	serverInfo []byte
	// supportsKeys says that the endpoint has announced Idempotency-Key.
	supportsKeys bool
}

// formatHeaders returns the header lines for a request of the given method.
func (s *session) formatHeaders(method string) (lines string) {
	if s.version != "" {
		lines = mcpheader.Version + ": " + s.version + "\r\n"
	}
	if s.id != "" {
		lines += mcpheader.Session + ": " + s.id + "\r\n"
	}
	if s.modern {
		lines += mcpheader.Method + ": " + method + "\r\n"
	}
	return lines
}

// formatRequest returns a request whose id is also its progress token. Each member
// in params ends in a comma.
func (s *session) formatRequest(id, method, params string) []byte {
	meta := `"progressToken":` + id
	if s.modern {
		meta += fmt.Sprintf(`,%q:%q,%q:%s,%q:{}`, core.MetaVersion, s.version, core.MetaClientInfo, clientInfo, core.MetaCapabilities)
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"method":%q,"params":{%s"_meta":{%s}}}`, id, method, params, meta)
}

// controlConn makes the requests before and after the load, which are not measured.
type controlConn struct {
	*conn
	timeout time.Duration
	lastID  int
}

// sendWithRetry sends a request, again while the endpoint says that it is busy. After
// success the caller reads the response and releases the connection.
func (c *controlConn) sendWithRetry(ctx context.Context, request []byte) error {
	for deadline := time.Now().Add(c.timeout); ; {
		err := c.send(ctx, request, c.timeout)
		if err != nil {
			return err
		}
		err = c.readStatusError()
		if err == nil {
			return nil
		}
		c.release()
		if !isBusy(err) || !sleepWithin(ctx, retryDelay(err), deadline) {
			return err
		}
	}
}

// fetchBody returns the whole body of the response to a request.
func (c *controlConn) fetchBody(ctx context.Context, request []byte) ([]byte, error) {
	if err := c.sendWithRetry(ctx, request); err != nil {
		return nil, err
	}
	defer c.release()
	return c.readAll()
}

// call returns the result of an MCP request, valid until the next.
func (c *controlConn) call(ctx context.Context, s *session, method, params string) ([]byte, error) {
	c.lastID++
	body := s.formatRequest(fmt.Sprint(c.lastID), method, params)
	if err := c.sendWithRetry(ctx, appendPost(nil, c.endpoint.formatRequestHead("POST")+s.formatHeaders(method), body)); err != nil {
		return nil, fmt.Errorf("%s: %w", method, err)
	}
	defer c.close() // the stream may stay open after the result
	for {
		event, err := c.nextEvent()
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s: the response holds no JSON-RPC response", method)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		var m jsonrpc.Message
		if m.Parse(event.Data) != nil || m.Kind != jsonrpc.Response {
			continue
		}
		if m.Error != nil {
			return nil, fmt.Errorf("%s: %.200q", method, m.Err().Message)
		}
		return m.Result, nil
	}
}

// openSession makes the handshake of the legacy era. Even after an error, the
// session is to be closed.
func (c *controlConn) openSession(ctx context.Context) (*session, error) {
	s := new(session)
	result, err := c.call(ctx, s, core.MethodInitialize,
		`"protocolVersion":"`+core.Version20251125+`","capabilities":{},"clientInfo":`+clientInfo+`,`)
	if err != nil {
		return s, err
	}
	s.id = string(c.header.Peek(mcpheader.Session))
	s.supportsKeys = string(c.header.Peek(idempotency.SupportHeader)) == idempotency.SupportValue
	s.serverInfo = bytes.Clone(jsonrpc.Get(result, "serverInfo"))
	s.version = string(jsonrpc.Text(jsonrpc.Get(result, "protocolVersion")))
	if !core.IsLegacyVersion(s.version) {
		return s, fmt.Errorf("initialize: unknown protocol version %.40q", s.version)
	}
	initialized := []byte(`{"jsonrpc":"2.0","method":"` + core.MethodInitialized + `"}`)
	if _, err := c.fetchBody(ctx, appendPost(nil, c.endpoint.formatRequestHead("POST")+s.formatHeaders(""), initialized)); err != nil {
		return s, fmt.Errorf("%s: %w", core.MethodInitialized, err)
	}
	return s, nil
}

// closeSession sends DELETE, which an endpoint need not allow.
func (c *controlConn) closeSession(ctx context.Context, s *session) {
	if s.id != "" {
		_, _ = c.fetchBody(ctx, []byte(c.endpoint.formatRequestHead("DELETE")+s.formatHeaders("")+"\r\n"))
	}
}
