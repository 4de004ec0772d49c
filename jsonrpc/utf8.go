package jsonrpc

import (
	"bytes"
	"cmp"
	"log/slog"
	"sync"
	"unicode/utf8"
)

// UTF8Sanitizer replaces invalid UTF-8 in a server's messages, since strict
// clients drop the whole stream that carries it. A backend has one for each
// server. The zero value is ready, and it is safe for concurrent use.
type UTF8Sanitizer struct {
	// Logger gets one warning, at the first replacement. The default is [slog.Default].
	Logger *slog.Logger

	warning sync.Once
}

// Sanitize returns data itself if it is valid UTF-8, and otherwise a copy with
// U+FFFD for each run of invalid bytes.
func (s *UTF8Sanitizer) Sanitize(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	s.warning.Do(func() {
		cmp.Or(s.Logger, slog.Default()).Warn("the server sent bytes that are not valid UTF-8; they are replaced with U+FFFD, without further warnings")
	})
	return bytes.ToValidUTF8(data, []byte(string(utf8.RuneError)))
}
