//go:build peers && unix

package e2e

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

// shortLease is for the tests that wait for a lease to run out. The others have
// one that no load on the machine makes lapse.
const shortLease = 3 * time.Second

// replicaSet is three nodes on one Valkey, behind a balancer.
type replicaSet struct {
	t     *testing.T
	redis *valkeytest.Server
	nodes []*bridgetest.Process
	URL   string // the balancer's
}

// startReplicas runs a listening command three times. Flags in args override its own.
func startReplicas(t *testing.T, args ...string) *replicaSet {
	s := &replicaSet{t: t, redis: valkeytest.Start(t, "--appendonly", "yes", "--appendfsync", "no")}
	var balancer roundRobin
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme = "http" },
		Transport: &balancer, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	})
	s.URL = "http://" + proxy.Listener.Addr().String()
	args = slices.Insert(slices.Clone(args), 1, "--store", s.redis.URL(), "--store-lease", bridgetest.Timeout.String(), "--public-url", s.URL)
	for range 3 {
		node := bridgetest.Start(t, args...)
		s.nodes, balancer.hosts = append(s.nodes, node), append(balancer.hosts, strings.TrimPrefix(node.URL, "http://"))
	}
	proxy.Start()
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return s
}

// roundRobin rotates through hosts, and skips one only if the dial fails.
type roundRobin struct {
	hosts     []string
	nextIndex atomic.Int64
}

func (b *roundRobin) RoundTrip(request *http.Request) (response *http.Response, err error) {
	var body []byte
	if request.Body != nil {
		body, err = io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
	}
	for firstIndex, tries := int(b.nextIndex.Add(1)), 0; tries < len(b.hosts); tries++ {
		attempt := request.Clone(request.Context())
		attempt.URL.Host, attempt.Close = b.hosts[(firstIndex+tries)%len(b.hosts)], true
		if body != nil {
			attempt.Body = io.NopCloser(strings.NewReader(string(body)))
		}
		response, err = http.DefaultTransport.RoundTrip(attempt)
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" {
			break
		}
	}
	return response, err
}

// newClient returns a client of one node, with the headers of a session if given.
func (s *replicaSet) newClient(node int, session ...*bridgetest.Client) *bridgetest.Client {
	c := &bridgetest.Client{T: s.t, URL: s.nodes[node].URL + "/mcp"}
	for _, other := range session {
		c.Headers = other.Headers
	}
	return c
}

var joinedReplicasPattern = regexp.MustCompile(`msg="joined the replicas" node=(\S+) prefix=(\S+)`)

// killNode kills a node, and ends its lease as time would.
func (s *replicaSet) killNode(node int) {
	s.nodes[node].Kill()
	joined := joinedReplicasPattern.FindStringSubmatch(s.nodes[node].Log())
	s.redis.Do("DEL", joined[2]+":node:"+joined[1])
}

func (s *replicaSet) waitForReadiness(status int) {
	s.t.Helper()
	for _, node := range s.nodes {
		probe := &bridgetest.Client{T: s.t, URL: node.URL + "/readyz"}
		bridgetest.WaitUntil(s.t, "/readyz says "+http.StatusText(status), func() bool { return probe.Do(http.MethodGet, "").StatusCode == status })
	}
}
