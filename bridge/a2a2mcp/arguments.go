package a2a2mcp

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// arguments is a call's arguments under [buildInputSchema].
type arguments struct {
	parts         []a2a.Part
	context, task string // handles
}

// readArguments treats null and "" as absent, as models fill in optional arguments.
// It rejects an unknown argument, which the agent would never see.
func readArguments(object []byte) (args arguments, err error) {
	var message, data, files []byte
	for key, value := range jsonrpc.Members(object) {
		if jsonrpc.IsNull(value) || string(value) == `""` {
			continue
		}
		name := jsonrpc.Text(key)
		switch string(name) {
		case "data":
			data = value
			continue
		case "files":
			files = value
			continue
		case "message":
			message = value
		case "context":
			args.context = string(jsonrpc.Text(value))
		case "task":
			args.task = string(jsonrpc.Text(value))
		default:
			return args, fmt.Errorf("unknown argument %.60q: the arguments are message, data, files, context and task", name)
		}
		if !jsonrpc.IsString(value) {
			return args, fmt.Errorf("%q must be a string", name)
		}
	}
	if message != nil {
		args.parts = append(args.parts, a2a.Part{Value: message})
	}
	if data != nil && string(data) != "{}" {
		args.parts = append(args.parts, a2a.Part{Kind: a2a.DataPart, Value: data})
	}
	if files != nil && !jsonrpc.IsArray(files) {
		return args, errors.New(`"files" must be an array`)
	}
	for file := range jsonrpc.Elements(files) {
		part, err := readFile(file)
		if err != nil {
			return args, err
		}
		args.parts = append(args.parts, part)
	}
	if len(args.parts) == 0 && args.task == "" {
		return args, errors.New(`"message" is required`)
	}
	return args, nil
}

func readFile(file []byte) (a2a.Part, error) {
	getString := func(key string) []byte {
		if value := jsonrpc.Get(file, key); len(jsonrpc.Text(value)) > 0 {
			return value
		}
		return nil
	}
	part := a2a.Part{Kind: a2a.RawPart, Value: getString("bytes"), Filename: getString("name"), MediaType: getString("mimeType")}
	address := getString("url")
	if (address == nil) == (part.Value == nil) {
		return part, errors.New(`each of "files" needs either "url" or "bytes"`)
	}
	if address != nil {
		part.Kind, part.Value = a2a.URLPart, address
		if u, err := url.Parse(string(jsonrpc.Text(address))); err != nil || !u.IsAbs() {
			return part, errors.New(`a file's "url" must be one that the agent can fetch: the bridge reads no local files`)
		}
	} else if err := checkBase64(part.Value); err != nil {
		return part, fmt.Errorf(`a file's "bytes" must be base64: %w`, err)
	}
	return part, nil
}
