package a2a2mcp

import (
	"bytes"
	"encoding/base64"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	resultPrefix = `{"resultType":"complete","content":[`
	// maxTextFileSize is the size up to which a text file is given to the model as text.
	maxTextFileSize = 1 << 20
)

var textMediaTypes = []string{"application/json", "application/xml", "application/yaml", "application/x-yaml", "application/x-ndjson", "application/toml", "application/sql"}

// resultBuilder builds the result of a tool. The zero value is an empty result.
type resultBuilder struct {
	json []byte // up to the end of the last content block
	// structured is the agent's data part, if that is all of its content. Some
	// hosts show a model structuredContent instead of the content blocks.
	structured []byte
	hasContent bool
}

func (r *resultBuilder) isEmpty() bool { return r.json == nil }

// startBlock prepares for a block of about size bytes.
func (r *resultBuilder) startBlock(size int) {
	const allowance = 320 // for the block's other members and a handle
	if r.isEmpty() {
		r.json = append(make([]byte, 0, size+allowance), resultPrefix...)
	} else {
		r.json = append(r.json, ',')
	}
}

func (r *resultBuilder) addPart(part *a2a.Part) {
	r.startBlock(len(part.Value))
	if text := decodeTextFile(part); text != nil {
		r.json = part.AppendTextResource(r.json, text)
	} else {
		r.json = part.AppendBlock(r.json)
	}
	r.structured = nil
	if part.Kind == a2a.DataPart && !r.hasContent {
		r.structured = part.Value
	}
	r.hasContent = true
}

func (r *resultBuilder) addText(text string) { r.addPart(new(a2a.NewTextPart(text))) }

// addNotice adds text that structuredContent may hide, as it is not the agent's content.
func (r *resultBuilder) addNotice(text string) {
	r.startBlock(len(text))
	r.json = append(jsonrpc.AppendString(append(r.json, `{"type":"text","text":`...), text), '}')
}

// addHandle adds a notice that ends with a handle for t's identity and agent.
func (r *resultBuilder) addHandle(t *toolCall, instruction string, h handle) {
	r.addNotice(instruction)
	const suffix = `"}`
	r.json = append(t.server.handles.appendHandle(r.json[:len(r.json)-len(suffix)], h, t.identity, t.agent.Key()), suffix...)
}

// addArtifacts labels each of several artifacts before its content. A single one
// is labelled after it, so that its content is the first block.
func (r *resultBuilder) addArtifacts(artifacts []a2a.Artifact) {
	labelled := slices.ContainsFunc(artifacts, func(a a2a.Artifact) bool { return a.Name != nil || a.Description != nil })
	for i := range artifacts {
		artifact := &artifacts[i]
		if labelled && len(artifacts) > 1 {
			r.addLabel("Artifact "+strconv.Itoa(i+1), artifact)
		}
		artifact.Parts = joinChunks(artifact.Parts)
		for j := range artifact.Parts {
			r.addPart(&artifact.Parts[j])
		}
		if labelled && len(artifacts) == 1 {
			r.addLabel("Artifact above", artifact)
		}
	}
}

func (r *resultBuilder) addLabel(label string, artifact *a2a.Artifact) {
	if artifact.Name != nil {
		label += ": " + string(jsonrpc.Text(artifact.Name))
	}
	if artifact.Description == nil {
		r.addNotice(label)
	} else {
		r.addText(label + "\n" + string(jsonrpc.Text(artifact.Description)))
	}
}

// addMessage adds those parts of a message that do not repeat an artifact's.
func (r *resultBuilder) addMessage(parts []a2a.Part, artifacts []a2a.Artifact) {
	if len(parts) == 0 {
		return
	}
	repeated := make(map[uint64]bool)
	for _, artifact := range artifacts {
		for _, part := range joinChunks(artifact.Parts) {
			repeated[hashContent(part)] = true
		}
	}
	for i, part := range parts {
		if !repeated[hashContent(part)] {
			r.addPart(&parts[i])
		}
	}
}

func hashContent(part a2a.Part) uint64 {
	if part.Kind == a2a.DataPart {
		return maphash.Bytes(hashSeed, part.Value)
	}
	return maphash.Bytes(hashSeed, jsonrpc.Text(part.Value))
}

func (r *resultBuilder) finishResult(isError bool) []byte {
	if r.isEmpty() {
		r.json = []byte(resultPrefix)
	}
	r.json = append(r.json, ']')
	if isError {
		r.json = append(r.json, `,"isError":true`...)
	} else if r.structured != nil {
		r.json = append(append(r.json, `,"structuredContent":`...), r.structured...)
	}
	return append(r.json, '}')
}

// decodeTextFile returns the content of a small UTF-8 text file, or nil for any
// other part.
func decodeTextFile(part *a2a.Part) []byte {
	if part.Kind != a2a.RawPart || base64.StdEncoding.DecodedLen(len(part.Value)) > maxTextFileSize {
		return nil
	}
	mediaType := normalizeMediaType(string(jsonrpc.Text(part.MediaType)))
	isText := strings.HasPrefix(mediaType, "text/") || slices.Contains(textMediaTypes, mediaType) ||
		strings.HasPrefix(mediaType, "application/") && (strings.HasSuffix(mediaType, "+json") || strings.HasSuffix(mediaType, "+xml"))
	if !isText {
		return nil
	}
	content, err := decodeBase64([]byte{}, part.Value)
	if err != nil || !utf8.Valid(content) {
		return nil
	}
	return bytes.TrimPrefix(content, []byte("\uFEFF"))
}
