package httpclient

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/iotest"
)

func TestSharedBodyCanBeRepeatedUntilItIsReleased(t *testing.T) {
	body := NewSharedBody([][]byte{[]byte("ab"), nil, []byte("cde")})
	req := NewRequest(t.Context(), http.MethodPost, nil, nil, body)
	repeat, _ := req.GetBody()
	for _, reader := range []io.Reader{req.Body, repeat} {
		if got, err := io.ReadAll(iotest.OneByteReader(reader)); string(got) != "abcde" || err != nil || req.ContentLength != 5 {
			t.Errorf("read %q of %d bytes, with the error %v", got, req.ContentLength, err)
		}
	}
	late, _ := req.GetBody()
	body.Release()
	if got, err := io.ReadAll(late); len(got) > 0 || !errors.Is(err, errBodyReleased) {
		t.Errorf("after Release, read %q with the error %v", got, err)
	}
}
