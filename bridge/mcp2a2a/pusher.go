package mcp2a2a

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	maxPushAttempts, maxPushConfigBytes = 6, 8 << 10
	pushTimeout                         = 10 * time.Second
	initialPushDelay, maxPushDelay      = 500 * time.Millisecond, 8 * time.Second
)

// pusher posts notifications to webhooks.
type pusher struct {
	addressClass netguard.Class // the most private one that a webhook may have
	transport    *netguard.Transport
	logger       *slog.Logger
}

func newPusher(opts Options) *pusher {
	p := &pusher{logger: opts.Logger}
	if opts.PrivateWebhooks {
		p.addressClass = netguard.Loopback
	}
	p.transport = netguard.NewTransport(p.addressClass)
	return p
}

// validateConfig rejects a configuration that cannot work. It is the transport that
// keeps notifications out of private networks: this only reports it early.
func (p *pusher) validateConfig(ctx context.Context, c *a2a.PushConfig) error {
	if len(c.ID)+len(c.URL)+len(c.Token)+len(c.Scheme)+len(c.Credentials) > maxPushConfigBytes {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "a push configuration may have at most %d KiB", maxPushConfigBytes>>10)
	}
	u, err := url.Parse(string(jsonrpc.Text(c.URL)))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return a2a.NewInvalidParamError("url", "a webhook's URL must begin with http:// or https:// and a host")
	}
	for _, value := range [][]byte{c.Token, c.Scheme, c.Credentials} {
		if !httpguts.ValidHeaderFieldValue(string(jsonrpc.Text(value))) {
			return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "a webhook's token and credentials must be valid HTTP header values")
		}
	}
	if p.addressClass == netguard.Loopback {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	if err := netguard.CheckHost(ctx, u.Hostname(), p.addressClass); err != nil {
		return a2a.NewInvalidParamError("url", "the webhook is not allowed: %v; see --allow-private-webhooks", err)
	}
	return nil
}

// deliverNotification returns once the webhook has accepted body, the attempts are
// used up, or ctx ends. The blobs to which body refers are in journal j.
func (p *pusher) deliverNotification(ctx context.Context, config *pushConfig, body []byte, j eventstore.Journal) {
	backoff := wait.NewBackoff(initialPushDelay, maxPushDelay)
	isRetryable, err := p.postNotification(ctx, config, body, j)
	for attempt := 1; isRetryable && attempt < maxPushAttempts && backoff.Sleep(ctx) == nil; attempt++ {
		isRetryable, err = p.postNotification(ctx, config, body, j)
	}
	if err != nil && ctx.Err() == nil {
		u, _ := url.Parse(string(jsonrpc.Text(config.URL))) // it has been validated
		p.logger.Warn("cannot deliver a push notification", "origin", httpclient.Origin(u), "error", err)
	}
}

// postNotification uses the transport without a client, so that no redirect is followed.
func (p *pusher) postNotification(ctx context.Context, config *pushConfig, body []byte, j eventstore.Journal) (isRetryable bool, err error) {
	reader, size, err := openNotificationBody(body, j)
	if err != nil {
		return true, err
	}
	defer reader.Close()
	// A second more for each MiB, so that a large result fits a slow link.
	ctx, cancel := context.WithTimeout(ctx, pushTimeout+time.Duration(size>>20)*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(jsonrpc.Text(config.URL)), reader)
	if err != nil {
		return false, httpclient.StripURL(err)
	}
	request.ContentLength = int64(size)
	config.setHeaders(request)
	response, err := p.transport.RoundTrip(request) //nolint:bodyclose // DiscardBody closes it
	if err != nil {
		return httpclient.IsRetryable(err) || ctx.Err() != nil, err
	}
	httpclient.DiscardBody(response)
	if httpclient.IsSuccess(response) {
		return false, nil
	}
	status := response.StatusCode
	return status/100 == 5 || httpclient.IsRetryableStatus(status), fmt.Errorf("the webhook returned status %d", status)
}

// openNotificationBody returns body with its references expanded, and the size of that.
func openNotificationBody(body []byte, j eventstore.Journal) (reader io.ReadCloser, size int, err error) {
	if !hasBlobReference(body) {
		return io.NopCloser(bytes.NewReader(body)), len(body), nil // net/http then writes it with the headers
	}
	expanded := new(blobReader)
	if err := expanded.addJSON(body, j); err != nil {
		expanded.Close()
		return nil, 0, err
	}
	size = expanded.remaining
	reader, writer := io.Pipe()
	go func() {
		defer expanded.Close()
		_, err := expanded.WriteTo(writer)
		writer.CloseWithError(err)
	}()
	return reader, size, nil
}

func (c *pushConfig) setHeaders(request *http.Request) {
	header := request.Header
	header.Set("Content-Type", "application/json")
	if c.Dialect == a2a.V1 {
		header.Set("Content-Type", a2a.ContentType)
	}
	if c.Token != nil { // the SDKs differ on its name
		header.Set("A2A-Notification-Token", string(jsonrpc.Text(c.Token)))
		header.Set("X-A2A-Notification-Token", string(jsonrpc.Text(c.Token)))
	}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	if c.Scheme != nil && c.Credentials != nil {
		header.Set("Authorization", string(jsonrpc.Text(c.Scheme))+" "+string(jsonrpc.Text(c.Credentials)))
	}
}
