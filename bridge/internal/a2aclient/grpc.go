package a2aclient

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2agrpc"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// This file is gRPC's framing on net/http. grpc-go has a transport of its own,
// which would bypass the address guard, the proxy settings and the credentials
// that an [http.RoundTripper] holds.

const (
	grpcContentType = "application/grpc"
	// grpcPrefixSize covers a message's compression flag and its big-endian length.
	grpcPrefixSize = 5
)

// equivalentStatuses maps the gRPC codes that are handled as HTTP failures.
var equivalentStatuses = map[code.Code]int{
	code.Code_UNAUTHENTICATED:    http.StatusUnauthorized,
	code.Code_PERMISSION_DENIED:  http.StatusForbidden,
	code.Code_RESOURCE_EXHAUSTED: http.StatusTooManyRequests,
	code.Code_UNAVAILABLE:        http.StatusServiceUnavailable,
	code.Code_DEADLINE_EXCEEDED:  http.StatusGatewayTimeout,
}

func encodeGRPCRequest(e *endpoint, params *a2a.Request) (*url.URL, []byte, error) {
	message, err := a2agrpc.EncodeRequest(params, e.dialect)
	if err != nil {
		return nil, nil, err
	}
	// A repeated send must have the same bytes.
	body, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(make([]byte, grpcPrefixSize), message)
	if err != nil {
		return nil, nil, fmt.Errorf("encode the gRPC request: %w", err)
	}
	binary.BigEndian.PutUint32(body[1:], uint32(len(body)-grpcPrefixSize))
	return &url.URL{Scheme: e.url.Scheme, Host: e.url.Host, Path: a2agrpc.FindMethod(params.Op, e.dialect).Path}, body, nil
}

func isGRPCResponse(resp *http.Response) bool {
	return resp.StatusCode == http.StatusOK && strings.HasPrefix(resp.Header.Get("Content-Type"), grpcContentType)
}

func (r *agentRequest) readGRPCResponse(resp *http.Response) error {
	method := a2agrpc.FindMethod(r.params.Op, r.endpoint.dialect)
	for {
		encoded, err := readGRPCMessage(resp.Body, r.client.options.MaxMessage, r.reserveGRPCCopies)
		if errors.Is(err, io.EOF) {
			return r.convertGRPCStatus(resp)
		}
		if err != nil {
			return err
		}
		message := method.NewResponse()
		if err := proto.Unmarshal(encoded, message); err != nil {
			return fmt.Errorf("the response is malformed: %w", err)
		}
		item, err := a2agrpc.ToJSON(message)
		if err == nil {
			err = r.readItem(item)
		}
		if err != nil {
			return err
		}
	}
}

// reserveGRPCCopies counts a message, its decoded form, and the JSON before and
// after compaction.
func (r *agentRequest) reserveGRPCCopies(size int) error { return r.reserveMemory(4 * size) }

// readGRPCMessage returns [io.EOF] only between two messages.
func readGRPCMessage(body io.Reader, limit int, reserve func(size int) error) ([]byte, error) {
	var prefix [grpcPrefixSize]byte
	_, err := io.ReadFull(body, prefix[:])
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	switch {
	case errors.Is(err, io.EOF):
		return nil, io.EOF
	case err != nil:
		return nil, newTransportError(fmt.Errorf("read the stream: %w", err))
	case prefix[0] != 0:
		return nil, errors.New("the gRPC response is compressed, which the request did not allow")
	case size > int64(limit):
		return nil, ErrTooLarge
	}
	if err := reserve(int(size)); err != nil {
		return nil, newTransportError(err)
	}
	message := make([]byte, size)
	if n, err := io.ReadFull(body, message); err != nil {
		return nil, newTransportError(fmt.Errorf("read the stream: %d of %d bytes: %s", n, size, err.Error()))
	}
	return message, nil
}

// convertGRPCStatus returns the error of a response that was read to its end, or nil.
func (r *agentRequest) convertGRPCStatus(resp *http.Response) error {
	fields := resp.Trailer
	if fields.Get("Grpc-Status") == "" {
		fields = resp.Header // a response with no message may have no trailers
	}
	number, err := strconv.ParseInt(fields.Get("Grpc-Status"), 10, 32)
	if err != nil {
		return newTransportError(errors.New("the gRPC response ended without a status"))
	}
	if code.Code(number) == code.Code_OK {
		return nil
	}
	// The details are optional, so a malformed value is ignored.
	s := new(status.Status)
	encoded, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(fields.Get("Grpc-Status-Details-Bin"), "="))
	_ = proto.Unmarshal(encoded, s)
	s.Code, s.Message = int32(number), fields.Get("Grpc-Message")
	if decoded, err := url.PathUnescape(s.Message); err == nil {
		s.Message = strings.ToValidUTF8(decoded, "\uFFFD")
	}
	if httpStatus := equivalentStatuses[code.Code(number)]; isAuthFailure(httpStatus) {
		return r.client.newStatusError(resp, httpStatus, "")
	} else if httpStatus != 0 {
		return r.client.newStatusError(resp, httpStatus, s.Message)
	}
	rpcErr := a2agrpc.ReadStatus(s)
	// 0.3 also uses UNIMPLEMENTED for UnsupportedOperationError, perhaps after executing the request.
	if rpcErr.Code == jsonrpc.CodeMethodNotFound && strings.Contains(strings.ToLower(s.Message), "support") {
		rpcErr.Code = a2a.CodeUnsupported
	}
	return r.convertRPCError(rpcErr)
}
