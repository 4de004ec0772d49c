package httpserve

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	maxHeaderSize = 16 << 10
	// readBufferSize holds the request line and the headers, and is a size class of
	// Go's allocator. It is most of what an idle connection costs.
	readBufferSize = maxHeaderSize + 2<<10
	// idleTimeout outlasts that of common clients and proxies, so that they
	// close first and never send into a closing connection.
	idleTimeout = 11 * time.Minute
	// writeTimeout bounds a whole response. Streams replace it before each write.
	writeTimeout = 10 * time.Minute
)

// IdleConn is a connection that tells its peer if it closes between two requests,
// so that one which was on its way can be sent again.
type IdleConn interface {
	// MarkIdle reports that a response is complete.
	MarkIdle()
	// CloseIfIdle closes the connection, unless some of a request has been read.
	CloseIfIdle()
}

// acceptor serves the connections of one listener.
type acceptor struct {
	server        *Server
	listener      net.Listener
	handler       fasthttp.RequestHandler
	expectHandler func(*fasthttp.RequestCtx) int // nil accepts every body

	workerPool sync.Pool // of *worker, with their buffers
	running    sync.WaitGroup
	mu         sync.Mutex
	open       map[*worker]net.Conn // nil once stopped
}

// worker serves one connection at a time.
//
// It has a fasthttp.Server to itself so as to choose, for each request, whether
// the body is streamed. A large body must be, to be read only once its sender is
// known and its memory granted. A small one must not be: streaming allocates.
type worker struct {
	fasthttp.Server
	busy atomic.Bool // between a request's first byte and the end of its response
}

func (s *Server) newAcceptor(listener net.Listener, handler fasthttp.RequestHandler, expectHandler func(*fasthttp.RequestCtx) int) *acceptor {
	a := &acceptor{server: s, listener: listener, handler: handler, expectHandler: expectHandler, open: map[*worker]net.Conn{}}
	a.workerPool.New = func() any { return a.newWorker() }
	return a
}

func (a *acceptor) newWorker() *worker {
	s := a.server
	w := &worker{
		Handler:                      a.handler,
		ExpectHandler:                a.expectHandler,
		ErrorHandler:                 s.rejectUnparsed,
		Logger:                       slog.NewLogLogger(s.opts.Logger.Handler(), slog.LevelDebug),
		ReadBufferSize:               readBufferSize,
		ReadTimeout:                  s.opts.ReadTimeout,
		WriteTimeout:                 writeTimeout,
		IdleTimeout:                  idleTimeout,
		DisablePreParseMultipartForm: true,
		SecureErrorLogMessage:        true,
		NoDefaultServerHeader:        true,
		NoDefaultContentType:         true,
	}
	w.HeaderReceived = func(h *fasthttp.RequestHeader) fasthttp.RequestConfig {
		const chunked = -1
		w.StreamRequestBody = h.ContentLength() == chunked || h.ContentLength() > smallBodySize
		return fasthttp.RequestConfig{}
	}
	w.ConnState = func(conn net.Conn, state fasthttp.ConnState) {
		w.busy.Store(state == fasthttp.StateActive)
		if idle, ok := conn.(IdleConn); ok && state == fasthttp.StateIdle {
			idle.MarkIdle()
		}
		switch {
		case state == fasthttp.StateActive:
			// The last response's deadline would fail a 100 Continue or a 431.
			_ = conn.SetWriteDeadline(time.Time{})
		case state == fasthttp.StateIdle && s.isClosing():
			conn.Close()
		}
	}
	return w
}

// acceptConns returns when the listener is closed. It retries after other errors, such
// as a shortage of file descriptors.
func (a *acceptor) acceptConns() error {
	for {
		conn, err := a.listener.Accept()
		switch {
		case err == nil:
			a.serveConn(conn)
		case errors.Is(err, net.ErrClosed) || a.server.isClosing():
			return err
		default:
			a.server.opts.Logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(time.Second)
		}
	}
}

func (a *acceptor) serveConn(conn net.Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == nil {
		conn.Close()
		return
	}
	w := a.workerPool.Get().(*worker)
	a.open[w] = conn
	a.running.Go(func() {
		_ = w.ServeConn(conn) // the client has the error response, or has disconnected
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.open, w)
		a.workerPool.Put(w)
	})
}

// stop closes the listener and the idle connections, and gives the others until
// the deadline to finish their responses.
func (a *acceptor) stop(deadline time.Time) {
	a.listener.Close()
	a.mu.Lock()
	open := a.open
	a.open = nil
	a.mu.Unlock()
	for w, conn := range open {
		if idle, ok := conn.(IdleConn); ok {
			go idle.CloseIfIdle()
		} else if !w.busy.Load() {
			go conn.Close() // with TLS this writes, and so may wait
		}
	}
	finished := make(chan struct{})
	go func() {
		a.running.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(time.Until(deadline)):
		for _, conn := range open {
			go conn.Close()
		}
	}
}
