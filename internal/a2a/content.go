package a2a

import (
	"bytes"
	"net/url"
	"path"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// MetadataKey is the one key of ours in A2A metadata. It holds the MCP
// members that A2A has no field for.
const MetadataKey = "agentbridge/mcp"

// The members under [MetadataKey].
const (
	keyBlock             = "block"       // on a part: its content block, with an empty payload
	keyOpaque            = "opaque"      // on a data part: it is a block of a type unknown to us
	keyStructured        = "structured"  // on a data part: it is the structuredContent
	keyResult            = "result"      // on a task: the rest of the tool's result
	keyError             = "error"       // on a task: the JSON-RPC error
	keyProgress          = "progress"    // on a status message: the notification's params
	keyElicitation       = "elicitation" // on a status message: the request's params
	keyElicitationResult = "answer"      // on a user's message: the elicitation's result
)

// embedMetadata returns metadata that holds value, or nil if there is none.
func embedMetadata(key string, value []byte) []byte {
	if value == nil {
		return nil
	}
	metadata := append(make([]byte, 0, len(MetadataKey)+len(key)+len(value)+10), `{"`+MetadataKey+`":{"`...)
	return append(append(append(append(metadata, key...), `":`...), value...), "}}"...)
}

func extractMetadata(metadata []byte, key string) []byte {
	return jsonrpc.Get(metadata, MetadataKey, key)
}

var (
	opaqueMetadata     = embedMetadata(keyOpaque, []byte("true"))
	structuredMetadata = embedMetadata(keyStructured, []byte("true"))
	jsonMediaType      = []byte(`"application/json"`)
)

// block is the members of an MCP content block that map to fields of a part.
type block struct {
	kind                    PartKind
	payload, name, mimeType []byte
	// plain is true if the part alone reconstructs the block.
	plain bool
}

func readBlock(object []byte) (b block) {
	var typ, text, data, uri, resource []byte
	count := 0
	for key, value := range jsonrpc.Members(object) {
		count++
		switch string(jsonrpc.Text(key)) {
		case "type":
			typ = jsonrpc.Text(value)
		case "text":
			text = value
		case "data":
			data = value
		case "uri":
			uri = value
		case "resource":
			resource = value
		case "name":
			b.name = nonEmpty(value)
		case "mimeType":
			b.mimeType = nonEmpty(value)
		}
	}
	switch string(typ) {
	case "text":
		return block{kind: TextPart, payload: text, plain: count == 2}
	case "image", "audio":
		b.kind, b.payload, b.plain = RawPart, data, count == 3 && mediaBlockType(b.mimeType) == string(typ)
	case "resource_link":
		b.kind, b.payload = URLPart, uri
		b.plain = b.name != nil && (count == 3 || count == 4 && b.mimeType != nil)
	case "resource":
		b.kind, b.payload = RawPart, jsonrpc.Get(resource, "blob")
		if b.payload == nil {
			b.kind, b.payload = TextPart, jsonrpc.Get(resource, "text")
		}
		b.name, b.mimeType = baseName(jsonrpc.Get(resource, "uri")), nonEmpty(jsonrpc.Get(resource, "mimeType"))
	}
	return b
}

func nonEmpty(value []byte) []byte {
	if len(jsonrpc.Text(value)) == 0 {
		return nil
	}
	return value
}

// baseName returns the last segment of a URI's path, or nil.
func baseName(uri []byte) []byte {
	u, err := url.Parse(string(jsonrpc.Text(uri)))
	if err != nil || u.Path == "" || u.Path == "/" {
		return nil
	}
	return jsonrpc.String(path.Base(u.Path))
}

func mediaBlockType(mediaType []byte) string {
	switch major, _, _ := bytes.Cut(jsonrpc.Text(mediaType), []byte("/")); {
	case bytes.EqualFold(major, []byte("image")):
		return "image"
	case bytes.EqualFold(major, []byte("audio")):
		return "audio"
	}
	return ""
}

// NewBlockPart returns the part for an MCP content block. [Part.AppendBlock] gives
// the block back, whichever dialect the part has been through.
func NewBlockPart(content []byte) Part {
	b := readBlock(content)
	if !jsonrpc.IsString(b.payload) {
		return Part{Kind: DataPart, Value: content, Metadata: opaqueMetadata}
	}
	p := Part{Kind: b.kind, Value: b.payload, Filename: b.name, MediaType: b.mimeType}
	if !b.plain {
		p.Metadata = embedMetadata(keyBlock, jsonrpc.AppendSpliced(nil, content, jsonrpc.Edit{Old: b.payload, New: []byte(`""`)}))
	}
	return p
}

// AppendBlock appends the MCP content block for a part. Data becomes JSON text,
// a file's bytes an image, audio or a blob resource, and its URL a resource
// link. Metadata other than ours goes into _meta under [MetadataKey].
func (p *Part) AppendBlock(dst []byte) []byte {
	if p.Metadata != nil {
		if p.Kind == DataPart && extractMetadata(p.Metadata, keyOpaque) != nil {
			return append(dst, p.Value...)
		}
		shell := extractMetadata(p.Metadata, keyBlock)
		if b := readBlock(shell); b.kind == p.Kind && jsonrpc.IsString(b.payload) {
			return jsonrpc.AppendSpliced(dst, shell, jsonrpc.Edit{Old: b.payload, New: p.Value})
		}
	}
	switch typ := mediaBlockType(p.MediaType); {
	case p.Kind == TextPart:
		dst = appendMember(dst, `{"type":"text","text":`, p.Value)
	case p.Kind == DataPart:
		dst = append(jsonrpc.AppendString(append(dst, `{"type":"text","text":`...), p.Value), ',')
	case p.Kind == URLPart:
		dst = appendMember(appendMember(dst, `{"type":"resource_link","uri":`, p.Value), `"name":`, p.linkName())
		dst = appendMember(dst, `"mimeType":`, p.MediaType)
	case typ != "":
		dst = append(append(dst, `{"type":"`...), typ...)
		dst = appendMember(appendMember(dst, `","data":`, p.Value), `"mimeType":`, p.MediaType)
	default:
		dst = p.appendResource(dst, `"blob":`, p.Value)
	}
	return p.closeBlock(dst)
}

// AppendTextResource appends the block for a file part whose bytes are text.
func (p *Part) AppendTextResource(dst, text []byte) []byte {
	return p.closeBlock(p.appendResource(dst, `"text":`, jsonrpc.String(text)))
}

func (p *Part) appendResource(dst []byte, contentKey string, content []byte) []byte {
	uri := url.URL{Scheme: "attachment", Path: "/" + string(jsonrpc.Text(p.Filename))}
	dst = appendMember(dst, `{"type":"resource","resource":{"uri":`, jsonrpc.String(uri.String()))
	return append(closeJSON(appendMember(appendMember(dst, `"mimeType":`, p.MediaType), contentKey, content), '}'), ',')
}

func (p *Part) closeBlock(dst []byte) []byte {
	return closeJSON(appendMember(dst, `"_meta":`, embedMetadata("metadata", omitKeys(p.Metadata, MetadataKey))), '}')
}

// linkName returns the name that a resource link must have.
func (p *Part) linkName() []byte {
	if p.Filename != nil {
		return p.Filename
	}
	if name := baseName(p.Value); name != nil {
		return name
	}
	return p.Value
}
