package httpclient

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// IsRetryableStatus reports whether the same request might succeed later. It
// does not say whether repeating the request is safe.
func IsRetryableStatus(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// RetryClassifier is an error that decides [IsRetryable] for itself.
type RetryClassifier interface {
	error
	Retryable() bool
}

// IsRetryable is [IsRetryableStatus] for the error of a request or of reading
// its response. Network errors are retryable. An untrusted certificate, a
// blocked address and a rejected redirect are not.
func IsRetryable(err error) bool {
	if classifier, ok := errors.AsType[RetryClassifier](err); ok {
		return classifier.Retryable()
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, blocked := errors.AsType[*netguard.RefusedError](err)
	return !untrusted && !blocked && !errors.Is(err, ErrRedirect)
}

// ParseRetryAfter returns the delay that a response's Retry-After header asks
// for, in seconds or as a date, or 0.
func ParseRetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	retryTime, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date")) // the server's clock may differ from ours
	if err != nil {
		now = time.Now()
	}
	return max(retryTime.Sub(now), 0)
}

// SendTracker records whether any of a request may have left this machine. If
// none has, repeating the request is safe.
//
// It is not valid for a request with an Idempotency-Key, which net/http may
// repeat by itself after sending it.
type SendTracker struct{ sent atomic.Bool }

// Track starts an attempt, and returns the context to make it with.
func (t *SendTracker) Track(ctx context.Context) context.Context {
	// Nothing is sent while net/http waits for a connection. It waits again only
	// after a redirect or a 401, when the request has not run. A transport that
	// reports neither event is assumed to have sent the request.
	t.sent.Store(true)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { t.sent.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { t.sent.Store(true) },
	})
}

// Sent reports whether the latest attempt may have reached the server.
func (t *SendTracker) Sent() bool { return t.sent.Load() }
