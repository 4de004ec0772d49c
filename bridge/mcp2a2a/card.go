package mcp2a2a

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// cardMaxAge is how long a client may cache a card.
const cardMaxAge = time.Minute

func (r *a2aRequest) serveCard() error {
	if !r.http.IsGet() && !r.http.IsHead() {
		r.http.Response.Header.Set(fasthttp.HeaderAllow, "GET, HEAD")
		return r.rejectRoute(fasthttp.StatusMethodNotAllowed)
	}
	card, cacheControl, err := r.chooseCard()
	if err != nil {
		return err
	}
	header := &r.http.Response.Header
	header.Set(fasthttp.HeaderCacheControl, cacheControl)
	header.Set(fasthttp.HeaderETag, card.etag)
	header.SetLastModified(card.created)
	if bytes.Contains(r.http.Request.Header.Peek(fasthttp.HeaderIfNoneMatch), []byte(card.etag)) {
		r.http.SetStatusCode(fasthttp.StatusNotModified)
		return nil
	}
	r.http.SetContentType("application/json")
	r.http.Response.SetBodyRaw(card.body)
	return nil
}

// chooseCard returns the card that the caller may see. Without a credential that has
// nothing of the server's, and does not say whether the path names a tool.
func (r *a2aRequest) chooseCard() (card *encodedCard, cacheControl string, err error) {
	cacheControl = fmt.Sprintf("max-age=%.0f", cardMaxAge.Seconds())
	isAnonymous := httpserve.PrincipalOf(r.http).IsAnonymous()
	if isAnonymous && !r.frontend.opts.PublicCard {
		card, err = r.buildCard(nil, nil)
		return card, cacheControl, err
	}
	err = r.acquireIdentity()
	if err == nil {
		card, err = r.buildServerCard()
	}
	switch {
	case !isAnonymous && !r.isAuthDisabled():
		cacheControl = "private, " + cacheControl
	case isAnonymous && err != nil && !isA2AError(err) && !errors.Is(err, core.ErrBusy):
		// A server may not start without a user's credentials. The caller must still learn how to authenticate.
		r.frontend.opts.Logger.Warn("serving a card with no tools", "error", err)
		cacheControl = "no-store"
		card, err = r.buildCard(nil, nil)
	}
	return card, cacheControl, err
}

// getExtendedCard responds with the card of an authenticated caller.
func (r *a2aRequest) getExtendedCard() error {
	if r.isAuthDisabled() {
		return jsonrpc.Errorf(a2a.CodeUnsupported, "there is no extended card, since this agent does not authenticate callers")
	}
	card, err := r.buildServerCard()
	if err != nil {
		return err
	}
	r.http.Response.Header.Set(fasthttp.HeaderCacheControl, "private, no-cache")
	return r.writeResult(card.body)
}

// buildServerCard returns the card with the tools that the server lists for the caller.
func (r *a2aRequest) buildServerCard() (*encodedCard, error) {
	upstream, err := r.identity.acquireUpstream(httpserve.PrincipalOf(r.http))
	var tools []*toolselect.Tool
	if err == nil {
		defer upstream.release()
		tools, err = upstream.listFreshTools(r.frontend.ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("list the tools: %w", err)
	}
	discovery, err := upstream.discoverServer(r.frontend.ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", core.MethodDiscover, err)
	}
	if r.pathTool != nil {
		tools = slices.DeleteFunc(tools, func(t *toolselect.Tool) bool { return t.Name != string(r.pathTool) })
		if len(tools) == 0 {
			return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "there is no tool named %.100q", r.pathTool)
		}
	}
	return r.buildCard(discovery, tools)
}

// buildCard takes the result of server/discover, or nil.
func (r *a2aRequest) buildCard(discovery []byte, tools []*toolselect.Tool) (*encodedCard, error) {
	f := r.frontend
	path := f.opts.Prefix + agentPath
	if r.pathTool != nil {
		path += toolsPath + url.PathEscape(string(r.pathTool))
	}
	baseURL := cmp.Or(httpserve.BaseURL(r.http), string(r.http.URI().Scheme())+"://"+string(r.http.Host()))
	card, serverInfo := newCard(baseURL+path, tools), jsonrpc.Get(discovery, "_meta", core.MetaServerInfo)
	card.Name = cmp.Or(f.opts.Name, getString(serverInfo, "title"), getString(serverInfo, "name"), "MCP server")
	card.Description = cmp.Or(f.opts.Description, getString(serverInfo, "description"), getString(discovery, "instructions"), "The tools of "+card.Name+".")
	card.Version = cmp.Or(getString(serverInfo, "version"), "0")
	if r.pathTool != nil && tools != nil {
		card.Name, card.Description = card.Skills[0].Name, card.Skills[0].Description
	}
	if r.pathTool == nil && f.opts.GRPCAddress != "" {
		card.Interfaces = append(card.Interfaces, a2a.Interface{URL: f.opts.GRPCAddress, Binding: a2a.BindingGRPC, Version: a2a.V1.String()})
	}
	addSecuritySchemes(card, httpserve.SchemesOf(r.http))
	return f.cards.encodeCard(f.ctx, card)
}

func getString(object []byte, path ...string) string {
	return string(jsonrpc.Text(jsonrpc.Get(object, path...)))
}

// placeholderSkill replaces an empty list, which a card must not have (1.0.1, section 5.7).
var placeholderSkill = a2a.Skill{
	ID: "none", Name: "No tools", Tags: []string{"mcp"},
	Description: "This card lists no tools. If it has security schemes, get it again with a credential, or get the extended card.",
}

// newCard returns a card that clients of 1.0, 0.3 and the draft all read.
func newCard(agentURL string, tools []*toolselect.Tool) *a2a.Card {
	card := &a2a.Card{
		Interfaces: []a2a.Interface{
			{URL: agentURL, Binding: a2a.BindingJSONRPC, Version: a2a.V1.String()},
			{URL: agentURL, Binding: a2a.BindingHTTP, Version: a2a.V1.String()},
			{URL: agentURL, Binding: a2a.BindingJSONRPC, Version: a2a.V03.String()},
		},
		InputModes:  []string{"application/json", "text/plain"},
		OutputModes: []string{"text/plain", "application/json", "*/*"},
		URL:         agentURL, ProtocolVersion: "0.3.0", PreferredTransport: a2a.BindingJSONRPC,
	}
	definitions := make([][]byte, len(tools))
	for i, tool := range tools {
		card.Skills, definitions[i] = append(card.Skills, newSkill(tool)), tool.Definition
	}
	if len(tools) == 0 {
		card.Skills = []a2a.Skill{placeholderSkill}
	}
	card.Capabilities = a2a.Capabilities{Streaming: true, Push: true, Extensions: []a2a.Extension{{
		URI: a2a.ExtensionURI, Description: "The MCP definition of each skill, with its schemas.",
		Params: jsonrpc.Object(jsonrpc.NewMember("tools", jsonrpc.Array(definitions))),
	}, {
		URI: a2a.StructuredInputURI, Description: "A request for input has a JSON Schema.",
		Params: []byte(`{"jsonschema_draft":"2020-12"}`),
	}, {
		URI: a2a.IdempotencyURI, Description: "A message that is repeated with the same Idempotency-Key header runs once.",
		Params: fmt.Appendf(nil, `{"keepAliveMs":%d}`, httpserve.KeepAliveInterval.Milliseconds()),
	}}}
	return card
}

func newSkill(tool *toolselect.Tool) a2a.Skill {
	skill := a2a.Skill{ID: tool.Name, Name: tool.Title(), Description: cmp.Or(tool.Description(), tool.Title()), Tags: []string{"mcp"}}
	if tool.ReadOnly {
		skill.Tags = append(skill.Tags, "read-only")
	}
	if tool.Input.Validate(tool.Input.Example()) == nil { // a generated value does not match a pattern
		skill.Examples = []string{string(tool.ExampleMessage())}
	}
	return skill
}

// addSecuritySchemes declares the ways to authenticate. Each scheme has the members
// of 0.3 beside the one that 1.0 reads.
func addSecuritySchemes(card *a2a.Card, auth httpserve.Schemes) {
	var schemes []jsonrpc.Member
	var requirements, legacyRequirements [][]byte
	addScheme := func(name, definition string, scopes []string) {
		scopeList, _ := json.Marshal(append([]string{}, scopes...)) // strings always marshal
		schemes = append(schemes, jsonrpc.NewMember(name, []byte(definition)))
		required := "{}" // a signature does not cover an empty list, so none is written
		if len(scopes) > 0 {
			required = fmt.Sprintf(`{"list":%s}`, scopeList)
		}
		requirements = append(requirements, fmt.Appendf(nil, `{"schemes":{%q:%s}}`, name, required))
		legacyRequirements = append(legacyRequirements, fmt.Appendf(nil, `{%q:%s}`, name, scopeList))
	}
	if auth.StaticToken {
		addScheme("bearer", `{"type":"http","scheme":"bearer","httpAuthSecurityScheme":{"scheme":"bearer"}}`, nil)
		addScheme("apiKey", fmt.Sprintf(`{"type":"apiKey","in":"header","name":%q,"apiKeySecurityScheme":{"location":"header","name":%[1]q}}`,
			httpserve.HeaderAPIKey), nil)
	}
	if auth.Issuer != "" {
		addScheme("oauth", fmt.Sprintf(`{"type":"openIdConnect","openIdConnectUrl":%s,"openIdConnectSecurityScheme":{"openIdConnectUrl":%[1]s}}`,
			jsonrpc.String(auth.DiscoveryURL)), auth.Scopes)
	}
	if auth.ClientCert {
		addScheme("mtls", `{"type":"mutualTLS","mtlsSecurityScheme":{}}`, nil)
	}
	if schemes != nil {
		card.SecuritySchemes, card.SecurityRequirements, card.Security = jsonrpc.Object(schemes...), jsonrpc.Array(requirements), jsonrpc.Array(legacyRequirements)
		card.Capabilities.ExtendedCard, card.SupportsExtendedCard = true, true
	}
}
