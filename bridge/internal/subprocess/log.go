package subprocess

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/internal/redact"
)

const (
	// maxLogLine is how much of a child's output goes into one log record.
	maxLogLine = 8 << 10
	// A child may log outputBurst bytes at once, and outputRate bytes a second
	// after that. Each record costs recordOverhead on top of its text.
	outputBurst    = 1 << 20
	outputRate     = 64 << 10
	recordOverhead = 100
	// stderrTailLines is the length of [ExitError.Stderr].
	stderrTailLines = 10
	// throttleInterval is the least time between two records of a [throttledLog].
	throttleInterval = 5 * time.Second
)

// outputLog logs what one child writes besides messages, without its secrets
// and at a bounded rate.
type outputLog struct {
	logger   *slog.Logger
	redactor *redact.Redactor
	limiter  *rate.Limiter
	probing  atomic.Bool // the latest request is the bridge's own server/discover

	mu           sync.Mutex
	droppedLines int
	droppedLog   rate.Sometimes
	stderrTail   [stderrTailLines][]byte // a ring, in which line n is at n % stderrTailLines
	stderrLines  int
}

// newOutputLog takes secrets as NAME=value, and logs each value as $NAME.
func newOutputLog(logger *slog.Logger, secrets []string) *outputLog {
	var redactions []redact.Secret
	for _, entry := range secrets {
		name, value, _ := strings.Cut(entry, "=")
		redactions = append(redactions, redact.Secret{Value: value, Placeholder: "$" + name})
	}
	return &outputLog{
		logger: logger, redactor: redact.New(redactions...), limiter: rate.NewLimiter(outputRate, outputBurst),
		droppedLog: rate.Sometimes{Interval: throttleInterval},
	}
}

func (l *outputLog) setProbing(probing bool) {
	if l.probing.Load() != probing { // a store on every call would contend
		l.probing.Store(probing)
	}
}

// readStderr logs stderr until it ends. A longer line than maxLogLine takes several records.
func (l *outputLog) readStderr(stderr io.Reader) {
	defer l.reportDroppedLines()
	lines := bufio.NewReaderSize(l.redactor.NewReader(stderr), maxLogLine)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line = bytes.TrimRightFunc(line, unicode.IsSpace) // a traceback keeps its indentation
		if len(line) == 0 {
			continue
		}
		l.mu.Lock()
		slot := &l.stderrTail[l.stderrLines%stderrTailLines]
		*slot = append((*slot)[:0], line...)
		l.stderrLines++
		l.mu.Unlock()
		l.logLine("stderr", line)
	}
}

// logStdout logs the start of output that is not a message.
func (l *outputLog) logStdout(text []byte) {
	text = bytes.TrimRightFunc(l.redactor.Bytes(text), unicode.IsSpace)
	if len(text) > 0 {
		l.logLine("stdout", text[:min(len(text), maxLogLine)])
	}
}

func (l *outputLog) logLine(stream string, line []byte) {
	switch {
	case !l.allow(len(line)):
	case l.probing.Load():
		l.logger.Info("server output", stream, string(line), "during", "the bridge's server/discover probe, which older servers reject")
	default:
		l.logger.Info("server output", stream, string(line))
	}
}

func (l *outputLog) warn(message string, err error) {
	if l.allow(0) {
		l.logger.Warn(message, "error", l.redactor.Error(err))
	}
}

// allow reports whether a record of the given size is within the rate.
func (l *outputLog) allow(size int) bool {
	if l.limiter.AllowN(time.Now(), size+recordOverhead) {
		return true
	}
	l.mu.Lock()
	l.droppedLines++
	l.mu.Unlock()
	l.droppedLog.Do(l.reportDroppedLines)
	return false
}

func (l *outputLog) reportDroppedLines() {
	l.mu.Lock()
	count := l.droppedLines
	l.droppedLines = 0
	l.mu.Unlock()
	if count > 0 {
		l.logger.Warn("server output is over the log's rate limit of 64 KiB a second", "dropped_lines", count)
	}
}

func (l *outputLog) copyStderrTail() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines []string
	for n := max(l.stderrLines-stderrTailLines, 0); n < l.stderrLines; n++ {
		lines = append(lines, string(l.stderrTail[n%stderrTailLines]))
	}
	return lines
}

// throttledLog logs one kind of event at most once in throttleInterval, with the
// number of events so far. The zero value is ready.
type throttledLog struct {
	mu       sync.Mutex
	total    int
	loggedAt time.Time
}

func (l *throttledLog) warn(logger *slog.Logger, message string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total++
	if time.Since(l.loggedAt) >= throttleInterval {
		l.loggedAt = time.Now()
		logger.Warn(message, slices.Concat(args, []any{"total", l.total})...)
	}
}
