package core

import (
	"cmp"
	"context"
)

// Defer runs work on a new goroutine, with its own copy of the call. It is for
// a layer that must wait for something first: [Conn.Call] must not, as that wait
// may depend on the client's response to an input request.
//
// Work either makes sure that the sink gets a response, or returns the error to
// end the call with. Its context ends with the call's cancellation or with
// connCtx, the context of the layer's connection.
func Defer(connCtx context.Context, call Call, work func(context.Context, Call) error) error {
	if connCtx.Err() != nil {
		return ErrClosed
	}
	call.Request = call.Request.Clone()
	ctx, cancel := call.Token.Context(connCtx)
	go func() {
		defer cancel()
		if err := work(ctx, call); err != nil {
			call.Sink.Deliver(NewError(cmp.Or(context.Cause(ctx), err)))
		}
	}()
	return nil
}
