package a2a

import (
	"encoding/json"
	"reflect"
	"testing"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aext/structuredinput"
	"github.com/a2aproject/a2a-go/v2/a2apb/v0/pbjson"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestStructuredInputMatchesTheSDK(t *testing.T) {
	ours := Message{Role: Agent, Parts: []Part{NewInputPart(InputSchemaPart, []byte(`"r1"`), []byte(`{"type":"boolean"}`))}}
	var theirs sdk.Message
	if err := json.Unmarshal(ours.AppendJSON(nil, V1), &theirs); err != nil {
		t.Fatal(err)
	}
	request, err := structuredinput.ParseRequest(&theirs)
	if err != nil || request.ID != "r1" || request.Schema.Type != "boolean" || theirs.Parts[0].MediaType != structuredinput.SchemaMediaType {
		t.Fatalf("got %+v, %v", request, err)
	}

	response, _ := structuredinput.NewResponse(&sdk.Task{ID: "t"}, request, true, sdk.NewDataPart("untagged"))
	data, _ := json.Marshal(response)
	var e Event
	if err := e.Read(data); err != nil {
		t.Fatal(err)
	}
	value, id, count := e.Message.FindInputPart(StructuredInputPart)
	if string(value) != "true" || string(id) != `"r1"` || count != 1 || string(e.Message.Extensions) != string(StructuredInputExtensions) {
		t.Errorf("%s: got %s, %s, %d", data, value, id, count)
	}
}

func TestV03ProtoRoundTripThroughTheSDK(t *testing.T) {
	want := Request{Op: Send, Immediate: true, Message: Message{ID: []byte(`"m"`), Role: User, Parts: []Part{
		{Value: []byte(`"a"`)},
		{Kind: DataPart, Value: []byte(`{"data":1}`)},
		{Kind: RawPart, Value: []byte(`"AP8="`), Filename: []byte(`"a.bin"`), MediaType: []byte(`"x/y"`)},
		{Kind: URLPart, Value: []byte(`"https://files.example/a"`)},
	}}}
	sent := want
	sent.Message.Parts = EncodeFilesTwice(want.Message.Parts)
	request, err := pbjson.FromProtoSendMessageRequest(sent.AppendParams(nil, V03Proto))
	if err != nil || !request.Config.ReturnImmediately || string(request.Message.Parts[2].Raw()) != "\x00\xff" {
		t.Fatalf("got %+v, %v", request, err)
	}
	data, _ := pbjson.ToProtoSendMessageResult(request.Message)
	var got Event
	if err := got.ReadDialect(data, V03Proto); err != nil || !reflect.DeepEqual(got.Message, want.Message) {
		t.Errorf("%s: got %s, %v", data, got.Message.AppendJSON(nil, V1), err)
	}
}

func TestV03ProtoFileEncodedOnce(t *testing.T) {
	for _, encoded := range []string{"AP8=", "dGVzdAo=", ""} { // binary, "test\n", empty
		if got := decodeV03ProtoFile(jsonrpc.String(encoded)); string(jsonrpc.Text(got)) != encoded {
			t.Errorf("%q: got %s", encoded, got)
		}
	}
}

func TestPushConfigStoredForm(t *testing.T) {
	got, _ := json.Marshal(PushConfig{ID: []byte("a")})
	if string(got) != `{"ID":"YQ==","URL":null,"Token":null,"Scheme":null,"Credentials":null}` {
		t.Errorf("got %s", got)
	}
}
