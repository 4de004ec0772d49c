package http2stdio_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/http2stdio"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

var defaults http2stdio.StdioOptions

func TestEachRequestChoosesItsEra(t *testing.T) {
	runWithFixture(t, defaults, func(t *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", modernMeta), formatRequest(2, "b", ""), formatRequest(3, "c", modernMeta))
		f.takeCall("c")
		if conns := f.server.Conns(); len(conns) != 2 || conns[0].Caller.Era != core.Modern || conns[1].Caller.Era != core.Legacy {
			t.Errorf("got %d connections, want a modern and a legacy one", len(conns))
		}
		f.sendLines(formatRequest(4, "d", strings.Replace(modernMeta, "2026", "2031", 1)), formatRequest(5, core.MethodDiscover, ""))
		f.expectLine(`"id":4`, "-32022")
		f.expectLine(`"id":5`, "-32602")
	})
}

func TestDuplicateIDsKeepTheirOwnMessages(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", `"_meta":{"progressToken":"x"}`), formatRequest(1, "b", `"_meta":{"progressToken":"y"}`))
		a, b := f.takeCall("a"), f.takeCall("b")
		b.sendProgress("of b")
		b.sendResult(`{"n":9007199254740993}`)
		a.sendProgress("of a")
		a.sendResult(`{"n":1.10}`)
		f.expectLine(`"progressToken":"y","message":"of b"`)
		f.expectLine(`"id":1,"result":{"n":9007199254740993}`)
		f.expectLine(`"progressToken":"x","message":"of a"`)
		f.expectLine(`"id":1,"result":{"n":1.10}`)
		f.expectCleanExit()
	})
}

func TestNothingOvertakesInitialize(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(initialize, initialized, formatRequest(1, "a", ""))
		f.expectReceived(`"jsonrpc"`, 1)
		f.takeCall(core.MethodInitialize).sendResult(`{}`)
		f.expectReceived(`"jsonrpc"`, 3)
	})
}

func TestCancelledCallGetsNoResponse(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(formatRequest(7, "a", ""), formatCancellation(8))
		f.expectCancelled(0)
		f.sendLines(formatCancellation(7))
		f.expectCancelled(1)
		f.expectCleanExit()
	})
}

func TestCancellationFindsEachCallWithItsID(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(strings.Repeat(formatRequest(7, "a", "")+"\n", 5), formatRequest(8, "b", ""))
		var calls []serverCall
		for range 5 {
			calls = append(calls, f.takeCall("a"))
		}
		for _, i := range []int{2, 4, 0} { // one in the middle, the newest and the oldest
			calls[i].sendResult(`{}`)
			f.expectLine(`"id":7`)
		}
		f.sendLines(formatCancellation(7))
		f.expectCancelled(2)
		f.takeCall("b").sendResult(`{}`)
		f.expectLine(`"id":8,"result"`)
		f.expectCleanExit()
	})
}

func TestBatch(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines("[" + formatRequest(1, "a", "") + ",7," + initialized + "," + formatRequest(2, "b", "") + "," + formatCancellation(2) + "]")
		f.expectCancelled(1)
		f.takeCall("a").sendResult(`{}`)
		f.expectLine(`[{"jsonrpc":"2.0","id":null,"error":{"code":-32600`, `},{"jsonrpc":"2.0","id":1,"result":{}}]`)
		f.sendLines("[]", "["+initialized+"]", "["+formatRequest(3, "c", modernMeta)+"]")
		f.expectLine(`{"jsonrpc":"2.0","id":null,"error":{"code":-32600`)
		f.expectLine(`[{"jsonrpc":"2.0","id":3,"error"`, "no batches")
		f.expectCleanExit()
	})
}

func TestInvalidLinesGetErrorsAndServingContinues(t *testing.T) {
	runWithFixture(t, http2stdio.StdioOptions{MaxMessage: 1000}, func(_ *testing.T, f *fixture) {
		oversized := `"x":"` + strings.Repeat("x", 200_000) + `"`
		f.sendLines("", " \r", "hello", formatRequest(1, "a", `"x":nope`), formatRequest(2, "a", oversized), formatRequest(3, "tools/call", `"name":"a","Name":"b"`))
		f.expectLine(`"id":null`, "-32700")
		f.expectLine(`"id":1`, "-32700")
		f.expectLine(`"id":2`, "--max-message")
		f.expectLine(`"id":3`, "-32600")

		f.sendLines("\ufeff" + formatRequest(4, "valid", "") + "\r")
		call := f.takeCall("valid")
		call.requestInput()
		f.expectLine(core.MethodElicit)
		f.sendLines(`{"jsonrpc":"2.0","result":{` + oversized + `},"id":"q"}`)
		f.expectReceived(`"id":"q","error"`, 1)
		call.sendResult(`{}`)
		f.expectLine(`"id":4,"result"`)
		f.expectCleanExit()
	})
}

func TestServerGetsNoEnvelopeThatItWouldDrop(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(`{"jsonrpc":"2.0","id":1,"method":"a","params":[]}`, `{"jsonrpc":"2.0","id":2,"method":"b","params":null}`)
		f.expectLine(`"id":1`, "-32602")
		f.expectReceived(`"method":"b"}`, 1)
	})
}

func TestInputRequest(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", ""))
		f.takeCall("a").requestInput()
		f.expectLine(core.MethodElicit)
		f.sendLines(`{"jsonrpc":"2.0","id":"q","result":{"action":"accept"}}`)
		f.expectReceived(`"id":"q","result":{"action":"accept"}`, 1)

		f.sendLines(formatRequest(2, "b", modernMeta))
		f.takeCall("b").requestInput()
		f.expectReceived("accepts no requests", 1)
	})
}

func TestCallsOutliveTheInput(t *testing.T) {
	runWithFixture(t, defaults, func(_ *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, core.MethodListen, modernMeta), formatRequest(2, "a", ""))
		call := f.takeCall("a")
		call.requestInput()
		f.expectLine(core.MethodElicit)
		f.in.Close()
		f.expectReceived(`"id":"q","error"`, 1) // the input request that was open
		call.requestInput()
		f.expectReceived(`"id":"q","error"`, 2) // and a later one
		call.sendResult(`{}`)
		f.expectLine(`"id":2,"result"`)
		f.expectCleanExit()
	})
}

func TestDrainTimeout(t *testing.T) {
	runWithFixture(t, http2stdio.StdioOptions{Drain: time.Second}, func(_ *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", ""))
		f.in.Close()
		f.expectLine(`"id":1,"error"`, "--drain")
		f.expectCancelled(1)
		f.expectCleanExit()
	})
}

func TestSlowHostBlocksTheServerAndLosesNothing(t *testing.T) {
	runWithFixture(t, defaults, func(t *testing.T, f *fixture) {
		const messageCount, maxAhead = 120, 90
		formatMessage := func(i int) string {
			size := 100_000
			if i > maxAhead && i%7 == 0 {
				size = 3 * budget.SmallMessage // which bypasses the queue
			}
			return fmt.Sprint(i, ":", strings.Repeat("x", size))
		}
		f.sendLines(formatRequest(1, "a", `"_meta":{"progressToken":"p"}`))
		call := f.takeCall("a")
		var sent atomic.Int64
		go func() {
			for i := range messageCount {
				call.sendProgress(formatMessage(i))
				sent.Add(1)
			}
			call.sendResult(`{}`)
		}()
		for i := range messageCount {
			synctest.Wait()
			if ahead := sent.Load() - int64(i); ahead > maxAhead {
				t.Fatalf("the server is %d messages ahead", ahead)
			}
			f.expectLine(`{"progressToken":"p","message":"` + formatMessage(i) + `"}}`)
		}
		f.expectLine(`"result"`)
		f.expectCleanExit()
	})
}

func TestShutdownInterruptsALargeWrite(t *testing.T) {
	runWithFixture(t, defaults, func(t *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", `"_meta":{"progressToken":1}`))
		call := f.takeCall("a")
		call.sendProgress("the host stops reading after this")
		synctest.Wait()
		time.AfterFunc(time.Second, f.stop)
		call.sendResult(`"` + strings.Repeat("x", 1<<20) + `"`)
		if err := mcptest.Receive(t, f.result); err != nil {
			t.Error(err)
		}
	})
}

func TestLargeRequestWaitsForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := budget.New(1 << 20)
		f := startFixture(t, http2stdio.StdioOptions{Budget: memory})
		var others budget.Reservation
		memory.Charge(&others, budget.Requests, 2<<20)
		large := formatRequest(1, "large", `"x":"`+strings.Repeat("x", 1<<20)+`"`)
		f.sendLines(formatRequest(2, "small", ""), large)
		f.expectReceived(`"small"`, 1)
		f.expectLine(`"id":1,"error"`, "--max-in-flight")
		f.sendLines(large)
		f.expectReceived(`"large"`, 0)
		memory.Release(&others)
		f.expectReceived(`"large"`, 1)
	})
}

func TestEndsWhenTheHostClosesItsReader(t *testing.T) {
	runWithFixture(t, defaults, func(t *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", ""), formatRequest(2, "b", ""))
		f.takeCall("b")
		f.out.Close()
		f.takeCall("a").sendResult(`{}`)
		if err := mcptest.Receive(t, f.result); err == nil || !strings.Contains(err.Error(), "write to the host") {
			t.Errorf("got %v", err)
		}
		f.expectCancelled(1)
	})
}

func TestEndsWhenTheServerDoes(t *testing.T) {
	runWithFixture(t, defaults, func(t *testing.T, f *fixture) {
		f.sendLines(formatRequest(1, "a", ""))
		f.takeCall("a")
		cause := errors.New("crashed")
		f.server.LastConn().Fail(cause)
		f.expectLine(`"id":1,"error"`)
		if err := mcptest.Receive(t, f.result); !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	})
}
