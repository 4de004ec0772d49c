package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// resume gets the response of a call that may have run, after its connection
// ended with err. It reconnects with Last-Event-ID or, before any event id, by
// repeating the POST under its key. Its errors wrap no [*httpError], because those
// are not the rejection of the call.
func (c *call) resume(reader *responseReader, backoff *retryBackoff, err error) error {
	for !c.responded.Load() {
		canRepeat := c.request.key != nil && !reader.hadMessage // a repeat replays the stream from its start
		switch {
		case c.era == core.Modern || len(reader.lastEventID) == 0 && !canRepeat:
			return err
		case isSessionExpired(err, c.route.Load()):
			return c.markLost(err)
		case !isRetryable(err):
			return fmt.Errorf("its stream cannot be resumed: %v", err) //nolint:errorlint // see above
		case !backoff.sleep(c.ctx, err, reader.retryDelay):
			return fmt.Errorf("its stream could not be resumed within %v (--resume-timeout): %v", c.options.ResumeTimeout, err) //nolint:errorlint // see above
		}
		err = c.reconnect(reader, backoff)
	}
	return nil
}

var errNoHeaders = errors.New("the server sent no response headers")

// reconnect makes one more connection for the call's stream, and reads it to its end.
func (c *call) reconnect(reader *responseReader, backoff *retryBackoff) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	headerTimer := time.AfterFunc(time.Until(backoff.deadline), cancel)
	resp, err := c.reopenStream(ctx, reader.lastEventID)
	switch timedOut := !headerTimer.Stop(); {
	case err != nil && timedOut:
		return errNoHeaders
	case err != nil:
		return err
	}
	c.markAccepted()
	return reader.readStream(resp, backoff)
}

func (c *call) reopenStream(ctx context.Context, lastEventID []byte) (*http.Response, error) {
	if len(lastEventID) > 0 {
		return c.getStream(ctx, lastEventID)
	}
	c.log.Debug("repeating a POST under its Idempotency-Key")
	return requireStream(c.postMessage(ctx, c.route.Load(), &c.request))
}
