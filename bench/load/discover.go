package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Server is what an endpoint says of itself.
type Server struct {
	Name     string `json:"name,omitempty"`
	Version  string `json:"version,omitempty"`
	Revision string `json:"revision"` // of MCP or A2A
}

// Tool is an MCP tool or an A2A skill.
type Tool struct {
	Name, Description string
	InputSchema       []byte // nil for a skill that is no MCP tool
}

// NoToolError reports that the options name nothing to call.
type NoToolError struct {
	Protocol Protocol
	Tools    []Tool // those that the endpoint has
}

func (e *NoToolError) Error() string {
	if e.Protocol == A2A {
		return "give a message with --text, or name the tool to call with --tool"
	}
	return "name the tool to call with --tool"
}

var errNoIdempotency = errors.New("--early-cut-rate: the endpoint does not announce " + idempotency.Header + ", so a repeated request would run the tool again")

// discoverMCPServer opens the sessions, and finds out what the tool's responses must be.
func (c *Client) discoverMCPServer(ctx context.Context) error {
	o := &c.options
	if o.Protocol == Modern {
		s := &session{modern: true, version: core.Version20260728}
		result, _ := c.control.call(ctx, s, core.MethodDiscover, "") // tools/list reports a failure
		s.serverInfo = bytes.Clone(jsonrpc.Get(result, "_meta", core.MetaServerInfo))
		c.sessions = []*session{s}
	}
	for len(c.sessions) < max(o.Sessions, 1) {
		s, err := c.control.openSession(ctx)
		c.sessions = append(c.sessions, s)
		if err != nil {
			return err
		}
	}
	s := c.sessions[0]
	c.server = Server{Name: getText(s.serverInfo, "name"), Version: getText(s.serverInfo, "version"), Revision: "MCP " + s.version}
	tools, err := c.control.listTools(ctx, s, o.Tool)
	if err != nil {
		return err
	}
	tool, err := selectTool(tools, o)
	if err != nil {
		return err
	}
	if o.needsKeys() && !s.supportsKeys {
		return errNoIdempotency
	}
	c.spec = newCallSpec(o, tool.Description)
	if o.Protocol == Modern {
		c.spec.headerParams, err = mcpheader.ParseSchema(tool.InputSchema)
	}
	return err
}

func getText(object []byte, key string) string { return string(jsonrpc.Text(jsonrpc.Get(object, key))) }

// listTools reads pages until one has the tool named stopAt, or to the end.
func (c *controlConn) listTools(ctx context.Context, s *session, stopAt string) (tools []Tool, err error) {
	const maxPages = 10_000
	params, found := "", false
	for range maxPages {
		result, err := c.call(ctx, s, core.MethodListTools, params)
		if err != nil {
			return nil, err
		}
		for definition := range jsonrpc.Elements(jsonrpc.Get(result, "tools")) {
			tool := Tool{getText(definition, "name"), getText(definition, "description"), bytes.Clone(jsonrpc.Get(definition, "inputSchema"))}
			tools, found = append(tools, tool), found || tool.Name == stopAt
		}
		if found || getText(result, "nextCursor") == "" {
			break
		}
		params = `"cursor":` + string(jsonrpc.Get(result, "nextCursor")) + `,`
	}
	return tools, nil
}

// selectTool returns the tool that the options name.
func selectTool(tools []Tool, o *Options) (Tool, error) {
	const maxNamed = 20
	if o.Tool == "" {
		return Tool{}, &NoToolError{o.Protocol, tools}
	}
	var names []string
	for _, tool := range tools {
		if tool.Name == o.Tool {
			return tool, nil
		}
		if len(names) < maxNamed {
			names = append(names, fmt.Sprintf("%.100q", tool.Name))
		}
	}
	return Tool{}, fmt.Errorf("--tool: %q is not among the endpoint's tools (%s)", o.Tool, strings.Join(names, ", "))
}

// discoverAgent reads the agent's card for its endpoint, skills and capabilities.
// An agent without a card is called at the URL as given.
func (c *Client) discoverAgent(ctx context.Context) error {
	o := &c.options
	card, err := c.control.fetchCard(ctx)
	if err != nil {
		return err
	}
	if card == nil {
		card = &a2a.Card{
			Interfaces:   []a2a.Interface{{URL: o.URL}},
			Capabilities: a2a.Capabilities{Streaming: true},
		}
		if o.Tool != "" {
			card.Skills = []a2a.Skill{{ID: o.Tool}}
		}
	}
	c.server = Server{Name: card.Name, Version: card.Version, Revision: "A2A " + a2a.V1.String()}
	endpoints := card.Endpoints()
	index := slices.IndexFunc(endpoints, func(e a2a.Endpoint) bool { return e.Dialect == a2a.V1 && e.Binding == a2a.BindingJSONRPC })
	if index < 0 {
		return errors.New("the agent's card offers no A2A 1.0 interface over JSON-RPC, which is the one that loadtest speaks")
	}
	c.endpoint.url = resolveAgentURL(c.endpoint.url, endpoints[index].URL)

	var skill Tool
	if o.Text == "" {
		skill, err = selectTool(listSkills(card), o)
	}
	switch {
	case err != nil:
		return err
	case o.cutsStreams() && !card.Capabilities.Streaming:
		return errors.New("the agent's card does not offer streaming, so there is no stream to cut: use --cut-rate 0")
	case o.needsKeys() && card.FindExtension(a2a.IdempotencyURI) == nil:
		return errNoIdempotency
	}
	c.spec = newCallSpec(o, skill.Description)
	c.spec.canStream = card.Capabilities.Streaming
	if tenant := endpoints[index].Tenant; tenant != "" {
		c.spec.tenant = jsonrpc.String(tenant)
	}
	return nil
}

func listSkills(card *a2a.Card) (tools []Tool) {
	definitions := card.Tools()
	for _, skill := range card.Skills {
		tools = append(tools, Tool{skill.ID, skill.Description, jsonrpc.Get(definitions[skill.ID], "inputSchema")})
	}
	return tools
}

func isCardURL(u *url.URL) bool { return strings.HasSuffix(u.Path, ".json") }

// fetchCard returns the card at the URL, below it or at its origin, or nil.
func (c *controlConn) fetchCard(ctx context.Context) (*a2a.Card, error) {
	u := c.endpoint.url
	fetch := func(target string) (*a2a.Card, error) {
		body, err := c.fetchBody(ctx, []byte("GET "+target+" HTTP/1.1\r\n"+c.endpoint.headers+a2a.VersionHeader+": "+a2a.V1.String()+"\r\n\r\n"))
		if err != nil {
			return nil, err
		}
		return a2a.ReadCard(bytes.Clone(body))
	}
	if isCardURL(u) {
		return fetch(u.RequestURI())
	}
	for _, base := range slices.Compact([]string{strings.TrimSuffix(u.EscapedPath(), "/"), ""}) {
		card, err := fetch(base + a2a.CardPath)
		if err == nil || errors.Is(err, errNotSent) || errors.Is(err, errNoResponse) {
			return card, err
		}
	}
	return nil, nil
}

// resolveAgentURL returns where messages go. It takes the path of the card's
// interface if given is the card or a parent of that path. It never takes the
// origin: the load and its credentials go only where the user pointed them.
func resolveAgentURL(given *url.URL, interfaceURL string) *url.URL {
	declared, err := given.Parse(interfaceURL)
	if err != nil || !isCardURL(given) && !strings.HasPrefix(declared.Path, strings.TrimSuffix(given.Path, "/")+"/") {
		return given
	}
	declared.Scheme, declared.Host, declared.User = given.Scheme, given.Host, nil
	if given.RawQuery != "" {
		declared.RawQuery = given.RawQuery
	}
	return declared
}
