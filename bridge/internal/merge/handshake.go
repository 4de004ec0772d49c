package merge

import (
	"context"
	"fmt"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The merged server declares every core capability, since entries may be slow, or added later.
const (
	coreCapabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
		`"resources":{"subscribe":true,"listChanged":true},"completions":{},"logging":{}}`
	legacyTasksCapability = `{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}`
)

func (c *conn) initialize(ctx context.Context, request *core.Message) (*core.Message, error) {
	switch {
	case c.session.copyState().Initialize != nil:
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the session is already initialized")
	case len(jsonrpc.Text(jsonrpc.Get(request.Params, "protocolVersion"))) == 0:
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `initialize needs the string "protocolVersion"`)
	}
	version := jsonrpc.NewMember("protocolVersion", core.NegotiateVersion(request.Params, core.Version20251125))
	defer c.session.beginBroadcast(new(core.Builder).With(request, version))()
	results := gather(ctx, c, c.listEntries(), query[[]byte]{key: core.MethodInitialize, run: func(u *upstream) ([]byte, error) {
		if err := u.waitFor(u.ctx, u.initialized); err != nil {
			return nil, err
		}
		return u.initializeResult, nil
	}})
	var tasks []byte
	if string(jsonrpc.Text(version.Value)) == core.Version20251125 {
		tasks = []byte(legacyTasksCapability)
	}
	return c.buildResult(nil, version, buildCapabilities(tasks, joinExtensions(results)),
		jsonrpc.NewMember("serverInfo", c.server.serverInfo), joinInstructions(results)), nil
}

func (c *conn) discover(ctx context.Context, request *core.Message) (*core.Message, error) {
	results := gather(ctx, c, c.listEntries(), query[[]byte]{key: core.MethodDiscover, run: func(u *upstream) ([]byte, error) {
		if err := u.waitFor(u.ctx, u.ready); err != nil {
			return nil, err
		}
		return u.discover(request)
	}})
	extensions := append(joinExtensions(results), jsonrpc.NewMember(core.ExtensionTasks, core.EmptyObject))
	return c.buildResult(nil, jsonrpc.NewMember("supportedVersions", []byte(core.SupportedVersions)),
		buildCapabilities(nil, extensions), joinInstructions(results)), nil
}

func buildCapabilities(tasks []byte, extensions []jsonrpc.Member) jsonrpc.Member {
	members := []jsonrpc.Member{jsonrpc.NewMember("tasks", tasks)}
	if extensions != nil {
		members = append(members, jsonrpc.NewMember("extensions", jsonrpc.Object(extensions...)))
	}
	return jsonrpc.NewMember("capabilities", jsonrpc.AppendObject(nil, []byte(coreCapabilities), members...))
}

// joinInstructions returns the instructions of all entries' results as one string.
func joinInstructions(results []entryResult[[]byte]) jsonrpc.Member {
	var sections []string
	for _, result := range results {
		if text := jsonrpc.Text(jsonrpc.Get(result.value, "instructions")); len(text) > 0 {
			sections = append(sections, fmt.Sprintf("# %s\nIts tools and prompts are named %sNAME here.\n\n%s", result.entry.Name, result.entry.prefix, text))
		}
	}
	if sections == nil {
		return jsonrpc.NewMember("instructions", nil)
	}
	return jsonrpc.NewMember("instructions", jsonrpc.String(strings.Join(sections, "\n\n")))
}

func (c *conn) setLevel(ctx context.Context, request *core.Message) (*core.Message, error) {
	if core.LogSeverity(jsonrpc.Get(request.Params, "level")) == 0 {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `"level" must be one of %q`, core.LogLevels)
	}
	defer c.session.beginBroadcast(request)()
	gather(ctx, c, c.listEntries(), query[struct{}]{run: func(u *upstream) (struct{}, error) {
		// A slow entry reads the level when it is ready, as a later one may have been set.
		err := u.waitFor(u.ctx, u.ready)
		if err == nil {
			u.replayLogLevel()
		}
		return struct{}{}, err
	}})
	return core.NewResult(core.EmptyObject), nil
}
