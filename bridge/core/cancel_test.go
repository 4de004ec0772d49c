package core_test

import (
	"context"
	"errors"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

func TestTokenLatchesAndRunsTheLastHandlerOnce(t *testing.T) {
	var reasons string
	token := core.NewCancelToken()
	token.OnCancel(core.CancelFunc(func(string) { t.Error("a replaced handler ran") }), 0)
	token.OnCancel(core.CancelFunc(func(reason string) { reasons += reason }), 0)
	token.Cancel("first")
	token.Cancel("second")
	ctx, cancel := token.Context(t.Context())
	defer cancel()
	if reasons != "first" || token.OnCancel(nil, 0) || !errors.Is(context.Cause(ctx), core.ErrCancelled) {
		t.Errorf("the handler got %q, and a later context %v", reasons, context.Cause(ctx))
	}
}

func TestStaleTokenCannotCancelTheNextCall(t *testing.T) {
	outer, stale := core.NewCancelToken(), core.NewCancelToken()
	outer.PropagateTo(stale)
	renewed := stale.Renew()
	stale.Cancel("")
	outer.Cancel("")
	if renewed.Cancelled() {
		t.Fatal("a token of an earlier call cancelled the next")
	}
	outer.PropagateTo(renewed)
	if !renewed.Cancelled() || stale.Cancelled() {
		t.Errorf("after propagation: renewed %t, stale %t", renewed.Cancelled(), stale.Cancelled())
	}
}

func TestCancelledCannotBeForgedAndSurvivesEdits(t *testing.T) {
	own := core.NewError(core.ErrCancelled)
	if forged := core.NewMessage(own.Raw); forged.Cancelled() || !own.Clone().WithID([]byte("7")).Cancelled() {
		t.Error("Cancelled must follow the annotation, and not the bytes")
	}
}
