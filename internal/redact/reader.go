package redact

import (
	"io"
	"slices"
)

// NewReader returns source without the secrets, wherever the boundaries of its
// reads fall. It holds back only a suffix that could be the start of a secret.
func (r *Redactor) NewReader(source io.Reader) io.Reader {
	if r == nil {
		return source
	}
	return &reader{redactor: r, source: source}
}

type reader struct {
	redactor *Redactor
	source   io.Reader
	input    []byte
	consumed int    // input[:consumed] has been redacted
	output   []byte // not yet returned; may alias input[:consumed]
	err      error  // from source
}

func (r *reader) Read(p []byte) (int, error) {
	const readSize = 4 << 10
	for len(r.output) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.input = slices.Grow(slices.Delete(r.input, 0, r.consumed), readSize)
		n, err := r.source.Read(r.input[len(r.input):cap(r.input)])
		r.input, r.err = r.input[:len(r.input)+n], err
		r.output, r.consumed = r.redactor.replace(r.input, err != nil)
	}
	n := copy(p, r.output)
	r.output = r.output[n:]
	return n, nil
}
