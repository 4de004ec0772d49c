package app

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/terminal"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	statusTimeout = 10 * time.Second
	maxStatusSize = 16 << 20
)

// StatusClientConfig says which bridge [FetchStatus] asks.
type StatusClientConfig struct {
	// Address is a URL, HOST:PORT or unix:PATH. A URL may end in /mcp or /status.
	Address string
	// Token is sent as a bearer token, unless Upstream has an Authorization header.
	Token    string
	Upstream UpstreamConfig
}

// FetchStatus returns the report of a running bridge.
func FetchStatus(ctx context.Context, config StatusClientConfig) (*status.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	request, transport, err := config.buildRequest(ctx)
	if err != nil {
		return nil, &UsageError{err}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no bridge responds at %s: %w", httpclient.Origin(request.URL), err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	if err != nil {
		return nil, fmt.Errorf("read the status: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		var message []byte
		if jsontext.Value(body).IsValid() {
			message = jsonrpc.Text(jsonrpc.Get(body, "error", "message"))
		}
		if response.StatusCode == http.StatusUnauthorized {
			message = append(message, "; set BRIDGE_TOKEN"...)
		}
		return nil, fmt.Errorf("%s returned HTTP %d: %.300s", status.Path, response.StatusCode, terminal.EscapeLine(string(message)))
	}
	report := new(status.Report)
	if json.Unmarshal(body, report) != nil || report.Started.IsZero() {
		return nil, fmt.Errorf("the response from %s is not a bridge's status", httpclient.Origin(request.URL))
	}
	return report, nil
}

func (c StatusClientConfig) buildRequest(ctx context.Context) (*http.Request, http.RoundTripper, error) {
	socket, isUnix := strings.CutPrefix(c.Address, "unix:")
	if isUnix {
		c.Address = "http://localhost"
	} else if !strings.Contains(c.Address, "://") {
		host, port, err := net.SplitHostPort(c.Address)
		if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
			c.Address = "127.0.0.1:" + port
		}
		c.Address = "http://" + c.Address
	}
	target, err := parseUpstreamURL(c.Address)
	if err != nil {
		return nil, nil, err
	}
	root := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(target.Path, "/"), "/mcp"), status.Path)
	target.Path, target.RawPath = root+status.Path, ""
	header, err := parseHeaders(c.Upstream.Headers)
	if err != nil {
		return nil, nil, err
	}
	if token := strings.TrimSpace(c.Token); token != "" && header.Get("Authorization") == "" && c.Upstream.OAuth.ClientID == "" {
		c.Upstream.Headers = append(slices.Clip(c.Upstream.Headers), "Authorization: Bearer "+token)
		header.Set("Authorization", "Bearer "+token)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	if isUnix {
		request.Header = header
		return request, &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}}, nil
	}
	transport, err := c.Upstream.newTransport(target)
	return request, transport, err
}
