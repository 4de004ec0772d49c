//go:build peers

package cluster

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/redisstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// replica runs a handler if it owns the journal "s" or can take it, and
// otherwise forwards.
type replica struct {
	*Node
	client *bridgetest.Client
	stop   func()
}

func startReplica(t *testing.T, address string, handler fasthttp.RequestHandler) *replica {
	log := slog.New(slog.DiscardHandler)
	store, err := redisstore.Open(address, redisstore.Options{Lease: bridgetest.Timeout, Logger: log})
	bridgetest.Must(t, err)
	node, err := Join(store, log)
	bridgetest.Must(t, err)
	server, err := httpserve.Listen(httpserve.Options{Addr: "127.0.0.1:0", Forward: node.Forward, Peers: node, Drain: node.Drain, Logger: log})
	bridgetest.Must(t, err)

	var mu sync.Mutex
	journal, _ := store.Create("s", eventstore.Session) // the first replica's
	acquireJournal := func() (err error) {
		mu.Lock()
		defer mu.Unlock()
		if journal == nil {
			journal, err = store.Open(context.Background(), "s")
		}
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = server.Serve(ctx, func(ctx *fasthttp.RequestCtx) error {
			err := acquireJournal()
			if err == nil {
				handler(ctx)
			}
			return err
		})
	})
	r := &replica{node, &bridgetest.Client{T: t, URL: server.URL()}, sync.OnceFunc(func() {
		cancel()
		serving.Wait()
		node.Leave()
		_ = store.Close()
	})}
	t.Cleanup(r.stop)
	return r
}

// unsubscribe makes a replica look dead to the others, except for its lease.
func (r *replica) unsubscribe() {
	r.Node.stop()
	r.listening.Wait()
}

func respondWith(text string) fasthttp.RequestHandler {
	return func(ctx *fasthttp.RequestCtx) { ctx.SetBodyString(text) }
}

func echoRequest(ctx *fasthttp.RequestCtx) {
	ctx.SetStatusCode(http.StatusCreated)
	ctx.Response.Header.SetBytesV("X-Echo", ctx.Request.Header.Peek("X-Echo"))
	ctx.SetBody(ctx.PostBody())
}

func TestRequestsAreForwardedIntact(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *valkeytest.Server{
		"one server": func(t testing.TB) *valkeytest.Server { return valkeytest.Start(t) },
		"cluster":    valkeytest.StartCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := start(t)
			startReplica(t, redis.URL(), echoRequest)
			other := startReplica(t, redis.URL(), respondWith("not the owner"))
			// Together these are more than Redis buffers for a subscriber.
			var requests sync.WaitGroup
			for _, size := range []int{0, 1, 200, 10_000, 200_000, 400_000, 400_000, 400_000, 400_000} {
				requests.Go(func() {
					body := strings.Repeat(rand.Text(), size)
					// A reader of unknown length is sent in chunks.
					request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, other.client.URL, io.MultiReader(strings.NewReader(body)))
					request.Header.Set("X-Echo", "header")
					response, err := http.DefaultClient.Do(request)
					if err != nil {
						t.Error(err)
						return
					}
					defer response.Body.Close()
					got, err := io.ReadAll(response.Body)
					if err != nil || string(got) != body || response.StatusCode != http.StatusCreated || response.Header.Get("X-Echo") != "header" {
						t.Errorf("sent %d bytes; got %s, %v, %d bytes: %.200s", len(body), response.Status, err, len(got), got)
					}
				})
			}
			requests.Wait()
		})
	}
}

func TestRedisSeesNoRequest(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	startReplica(t, redis.URL(), echoRequest)
	other := startReplica(t, redis.URL(), nil)
	monitor, err := net.Dial("tcp", redis.Addr())
	bridgetest.Must(t, err)
	defer monitor.Close()
	_, err = io.WriteString(monitor, "MONITOR\r\n")
	bridgetest.Must(t, err)
	lines := bufio.NewScanner(monitor)
	lines.Scan()

	other.client.Post("s3cret", "X-Echo: s3cret").Expect(http.StatusCreated)
	redis.Do("ECHO", "the end")
	var seen strings.Builder
	for lines.Scan() && !strings.Contains(lines.Text(), "the end") {
		seen.WriteString(lines.Text())
	}
	if !strings.Contains(seen.String(), "SPUBLISH") || strings.Contains(seen.String(), "s3cret") {
		t.Errorf("Redis saw %s", &seen)
	}
}

func TestOnlyNodesOfTheStoreAreServed(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	owner := startReplica(t, redis.URL(), echoRequest)
	redis.Do("HSET", "agentbridge:store", "secret", strings.Repeat("x", 32))
	if _, err := startReplica(t, redis.URL(), nil).ensureLink(owner.store.Node()); err == nil {
		t.Error("a node with another secret got a link")
	}
}

// endlessBody is an endless response body that counts the bytes read.
type endlessBody struct {
	bytesRead atomic.Int64
	closed    atomic.Bool
}

func (f *endlessBody) Read(b []byte) (int, error) {
	f.bytesRead.Add(int64(len(b)))
	return copy(b, bytes.Repeat([]byte("x"), len(b))), nil
}

func (f *endlessBody) Close() error {
	f.closed.Store(true)
	return nil
}

func TestSlowClientBlocksOnlyItsOwnStream(t *testing.T) {
	t.Parallel()
	redis, body := valkeytest.Start(t), new(endlessBody)
	startReplica(t, redis.URL(), func(ctx *fasthttp.RequestCtx) {
		if ctx.IsGet() {
			ctx.SetBodyStream(body, -1)
		}
	})
	other := startReplica(t, redis.URL(), nil)
	unread := other.client.Do(http.MethodGet, "")
	bridgetest.WaitUntil(t, "the stream stalls", func() bool {
		before := body.bytesRead.Load()
		for range 20 {
			other.client.Post("").Expect(http.StatusOK)
		}
		return body.bytesRead.Load() == before
	})
	if bytesRead := body.bytesRead.Load(); bytesRead > 32<<20 || body.closed.Load() {
		t.Errorf("%d bytes were buffered, or the stream was cut", bytesRead)
	}
	unread.Cut()
	bridgetest.WaitUntil(t, "the owner ends the stream", body.closed.Load)
}

func TestOwnerSeesClientDisconnect(t *testing.T) {
	t.Parallel()
	redis, arrived, disconnected := valkeytest.Start(t), make(chan bool), make(chan struct{})
	startReplica(t, redis.URL(), func(ctx *fasthttp.RequestCtx) {
		for arrived <- httpserve.IsDisconnected(ctx.Conn()); !httpserve.IsDisconnected(ctx.Conn()); {
			time.Sleep(10 * time.Millisecond)
		}
		close(disconnected)
	})
	conn, err := net.Dial("tcp", strings.TrimPrefix(startReplica(t, redis.URL(), nil).client.URL, "http://"))
	bridgetest.Must(t, err)
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n")
	bridgetest.Must(t, err)
	if <-arrived {
		t.Error("a waiting client counts as disconnected")
	}
	conn.Close()
	<-disconnected
}

func TestARequestThatMayHaveRunIsNotRepeated(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	var owner atomic.Pointer[replica]
	owner.Store(startReplica(t, redis.URL(), func(*fasthttp.RequestCtx) { owner.Load().unsubscribe() }))
	other := startReplica(t, redis.URL(), func(*fasthttp.RequestCtx) { t.Error("the request ran again") })
	if text := other.client.Post("{}").Expect(http.StatusBadGateway).Text(); !strings.Contains(text, "may have run") {
		t.Error(text)
	}
}

func TestARequestWaitsForTheNextOwner(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	owner, other := startReplica(t, redis.URL(), respondWith("first")), startReplica(t, redis.URL(), respondWith("second"))
	if got := other.client.Post("{}").Text(); got != "first" {
		t.Fatal(got)
	}
	owner.unsubscribe()
	bridgetest.WaitUntil(t, "the link is retired", func() bool { return other.findLink(owner.store.Node()) == nil })
	time.AfterFunc(300*time.Millisecond, owner.stop)
	if got := other.client.Post("{}").Text(); got != "second" {
		t.Error(got)
	}
}

func TestALeavingOwnerLosesNoRequest(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	var runs, responses atomic.Int64
	count := func(*fasthttp.RequestCtx) { runs.Add(1) }
	owner, other := startReplica(t, redis.URL(), count), startReplica(t, redis.URL(), count)
	var clients sync.WaitGroup
	var done atomic.Bool
	for range 8 {
		clients.Go(func() {
			for !done.Load() {
				if r := other.client.Post("{}"); r.StatusCode != http.StatusOK {
					t.Error(r.Text())
				}
				responses.Add(1)
			}
		})
	}
	bridgetest.WaitUntil(t, "requests flow", func() bool { return responses.Load() > 100 })
	owner.stop()
	done.Store(true)
	clients.Wait()
	if runs.Load() != responses.Load() {
		t.Errorf("%d requests ran %d times", responses.Load(), runs.Load())
	}
}

func TestLeavingNodeAcceptsNoLink(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	owner, other := startReplica(t, redis.URL(), echoRequest), startReplica(t, redis.URL(), echoRequest)
	owner.startLeaving()
	for range 100 {
		if _, err := other.ensureLink(owner.store.Node()); err == nil {
			t.Fatal("requests could be sent on a link that is being closed")
		}
	}
}

func TestLinksRecoverAfterRedisRestart(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t, "--appendonly", "yes", "--appendfsync", "no")
	startReplica(t, redis.URL(), respondWith("owner"))
	other := startReplica(t, redis.URL(), respondWith("other"))
	other.client.Post("{}").Expect(http.StatusOK)
	redis.Kill()
	if other.client.Post("{}").Expect(http.StatusServiceUnavailable).Header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	redis.Restart()
	bridgetest.WaitUntil(t, "the owner responds", func() bool { return other.client.Post("{}").Text() == "owner" })
}

func TestDialFailsWhenItsFramesWereMissed(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	unsubscribed := startReplica(t, redis.URL(), nil)
	redis.Do("CLIENT", "KILL", "TYPE", "pubsub")
	if _, err := unsubscribed.ensureLink(startReplica(t, redis.URL(), nil).store.Node()); errors.Is(err, context.DeadlineExceeded) {
		t.Error("it waited a whole lease for a frame that it had missed")
	}
}

func TestADialEndsWithItsPeer(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t)
	caller := startReplica(t, redis.URL(), nil)
	peer, err := net.Dial("tcp", redis.Addr())
	bridgetest.Must(t, err)
	_, err = io.WriteString(peer, "SSUBSCRIBE "+caller.channelName("unresponsive")+"\r\n")
	bridgetest.Must(t, err)
	redis.WaitForReply("unresponsive", "PUBSUB", "SHARDCHANNELS")
	go func() { // it reads the open frame and the TLS hello, and disconnects
		defer peer.Close()
		for lines, frames := bufio.NewScanner(peer), 0; frames < 2 && lines.Scan(); {
			if lines.Text() == "smessage" {
				frames++
			}
		}
	}()
	if _, err := caller.ensureLink("unresponsive"); !errors.Is(err, errNotListening) {
		t.Error(err)
	}
}

func TestReplicasFollowSentinel(t *testing.T) {
	t.Parallel()
	primary := valkeytest.Start(t, "--repl-diskless-sync-delay", "0")
	standby := valkeytest.Start(t, "--replicaof", "127.0.0.1", primary.Port)
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	// A failover that fails under load is retried after twice its timeout.
	settings := "sentinel monitor main 127.0.0.1 " + primary.Port + " 1\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 8000\n"
	bridgetest.Must(t, os.WriteFile(config, []byte(settings), 0o600))
	primary.WaitForReply("state=online", "INFO", "replication")
	sentinel := valkeytest.Start(t, config, "--sentinel")
	address := sentinel.URL() + "?master_set=main"
	owner := startReplica(t, address, respondWith("owner"))
	other := startReplica(t, address, respondWith("other"))
	other.client.Post("{}").Expect(http.StatusOK)
	sentinel.WaitForReply(`"ok"`, "SENTINEL", "REPLICAS", "main")
	standby.WaitForReply("{s}:state", "KEYS", "*")

	primary.Kill()
	standby.WaitForReply("role:master", "INFO", "replication")
	// If the owner is slow to follow, its journal rightly goes to the other.
	bridgetest.WaitUntil(t, "requests are served", func() bool { return other.client.Post("{}").StatusCode == http.StatusOK })
	standby.WaitForReply(owner.store.Node(), "PUBSUB", "SHARDCHANNELS")
	standby.WaitForReply(other.store.Node(), "PUBSUB", "SHARDCHANNELS")
}
