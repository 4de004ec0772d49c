package a2agrpc

import (
	"bytes"
	"reflect"
	"testing"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMethodsCoverTheService(t *testing.T) {
	service := pb.File_a2av1_proto.Services().Get(0)
	if len(Methods) != service.Methods().Len() {
		t.Fatalf("got %d methods, want %d", len(Methods), service.Methods().Len())
	}
	for i := range service.Methods().Len() {
		want := service.Methods().Get(i)
		op, _, _ := a2a.ParseMethod([]byte(want.Name()))
		got := FindMethod(op, a2a.V1)
		if got.Path != "/"+string(service.FullName())+"/"+string(want.Name()) || got.Streams != want.IsStreamingServer() ||
			got.NewRequest().ProtoReflect().Descriptor() != want.Input() || got.NewResponse().ProtoReflect().Descriptor() != want.Output() {
			t.Errorf("%s: got %+v", want.Name(), got)
		}
	}
}

func TestRequestRoundTrip(t *testing.T) {
	want := a2a.Request{Op: a2a.Send, Immediate: true, Message: a2a.Message{
		ID: []byte(`"m"`), TaskID: []byte(`"t"`), Role: a2a.User, Metadata: []byte(`{"skillId":"s"}`),
		Parts: []a2a.Part{
			{Value: []byte(`""`)},
			{Kind: a2a.DataPart, Value: []byte(`[1,null,{"a":"<é>"}]`)},
			{Kind: a2a.RawPart, Value: []byte(`"AP8="`), Filename: []byte(`"a.bin"`)},
		},
	}}
	message, err := EncodeRequest(&want, a2a.V1)
	if err != nil {
		t.Fatal(err)
	}
	params, err := ToJSON(message)
	if err != nil {
		t.Fatal(err)
	}
	var got a2a.Request
	if err := got.Read(a2a.Send, a2a.V1, params); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, %v", params, got, err)
	}
}

func TestNumbersAreFloat64(t *testing.T) {
	var part pb.Part
	if err := FromJSON([]byte(`{"data":[9007199254740991,9007199254740993,1.10]}`), &part); err != nil {
		t.Fatal(err)
	}
	if got, err := ToJSON(&part); string(got) != `{"data":[9007199254740991,9007199254740992,1.1]}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestStatusRoundTrip(t *testing.T) {
	for _, c := range []struct {
		err         *jsonrpc.Error
		code        code.Code
		detailCount int
	}{
		{jsonrpc.Errorf(a2a.CodeTaskNotFound, "no such task"), code.Code_NOT_FOUND, 1},
		{jsonrpc.Errorf(a2a.CodeNotCancelable, "ended"), code.Code_FAILED_PRECONDITION, 1},
		{a2a.NewInvalidParamError("id", "missing"), code.Code_INVALID_ARGUMENT, 2},
	} {
		body, _ := a2a.AppendHTTPError(nil, c.err)
		s := NewStatus(body)
		if got := ReadStatus(s); code.Code(s.Code) != c.code || len(s.Details) != c.detailCount || got.Code != c.err.Code || got.Message != c.err.Message {
			t.Errorf("%s: got %v and %+v", body, s, got)
		}
	}
	if s := NewStatus(a2a.AppendHTTPFailure(nil, 401, "no token")); code.Code(s.Code) != code.Code_UNAUTHENTICATED {
		t.Errorf("got %v for HTTP 401", s)
	}
}

// FuzzEvent checks that an event that converts to protobuf reads back as one of
// the same kind.
func FuzzEvent(f *testing.F) {
	f.Add([]byte(`{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"parts":[{"data":null},{"raw":"AA"}]}]}}`))
	f.Add([]byte(`{"statusUpdate":{"taskId":"t","status":{}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		data, err := jsonrpc.Validate(bytes.Clone(data))
		var want, got a2a.Event
		var message pb.StreamResponse
		if err != nil || want.Read(data) != nil || FromJSON(want.AppendJSON(nil, a2a.V1), &message) != nil {
			return
		}
		converted, err := ToJSON(&message)
		if err != nil {
			t.Fatal(err)
		}
		if err := got.Read(converted); err == nil && got.Kind != want.Kind {
			t.Fatalf("%s became %s", data, converted)
		}
	})
}
