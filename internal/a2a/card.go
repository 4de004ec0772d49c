package a2a

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The protocol bindings that we speak.
const (
	BindingJSONRPC = "JSONRPC"
	BindingHTTP    = "HTTP+JSON"
	BindingGRPC    = "GRPC"
)

// ExtensionURI names our card extension. Its params are {"tools": [...]}: the
// MCP definition of each skill, whose id is the tool's name.
const ExtensionURI = "urn:agentbridge:mcp-tools:v1"

// IdempotencyURI names our card extension for exactly-once sends. An agent that
// declares it executes a send at most once for each identity and value of the
// Idempotency-Key header, and responds to a repeat with the first one's task. Its
// params are {"keepAliveMs": n}, the interval between keep-alives on its streams.
const IdempotencyURI = "urn:agentbridge:idempotency-key:v1"

// Card is an agent card, with the members of every dialect side by side.
type Card struct {
	Name         string       `json:"name"`
	Description  string       `json:"description"`
	Version      string       `json:"version"`
	Interfaces   []Interface  `json:"supportedInterfaces,omitempty"`
	Capabilities Capabilities `json:"capabilities"`
	InputModes   []string     `json:"defaultInputModes"`
	OutputModes  []string     `json:"defaultOutputModes"`
	Skills       []Skill      `json:"skills"`

	SecuritySchemes      json.RawMessage `json:"securitySchemes,omitempty"`
	SecurityRequirements json.RawMessage `json:"securityRequirements,omitempty"`
	Signatures           json.RawMessage `json:"signatures,omitempty"`

	// Before 1.0.
	URL                  string          `json:"url,omitempty"`
	ProtocolVersion      string          `json:"protocolVersion,omitempty"`
	PreferredTransport   string          `json:"preferredTransport,omitempty"`
	AdditionalInterfaces []Interface     `json:"additionalInterfaces,omitempty"`
	Security             json.RawMessage `json:"security,omitempty"`
	SupportsExtendedCard bool            `json:"supportsAuthenticatedExtendedCard,omitempty"`
}

// Interface is one way to reach an agent.
type Interface struct {
	URL       string `json:"url"`
	Binding   string `json:"protocolBinding,omitempty"`
	Version   string `json:"protocolVersion,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Transport string `json:"transport,omitempty"` // Binding, before 1.0
}

// Capabilities lists an agent's optional features.
type Capabilities struct {
	Streaming    bool        `json:"streaming"`
	Push         bool        `json:"pushNotifications"`
	ExtendedCard bool        `json:"extendedAgentCard,omitempty"`
	Extensions   []Extension `json:"extensions,omitempty"`
}

// Extension declares an extension of the protocol.
type Extension struct {
	URI         string          `json:"uri"`
	Description string          `json:"description,omitempty"`
	Required    bool            `json:"required,omitempty"`
	Params      json.RawMessage `json:"params,omitempty"`
}

// Skill is something that an agent can do.
type Skill struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Tags        []string `json:"tags"`
	Examples    []string `json:"examples,omitempty"`
	InputModes  []string `json:"inputModes,omitempty"`
	OutputModes []string `json:"outputModes,omitempty"`
}

// ReadCard reads a card of any dialect from untrusted bytes, which it may alter
// as [jsonrpc.Validate] does.
func ReadCard(data []byte) (*Card, error) {
	data, err := jsonrpc.Validate(data)
	if err != nil {
		return nil, fmt.Errorf("not an agent card: %w", err)
	}
	// Hand-written cards list their capabilities as strings, which A2A does not define.
	if jsonrpc.IsArray(jsonrpc.Get(data, "capabilities")) {
		data = jsonrpc.AppendObject(nil, data, jsonrpc.NewMember("capabilities", nil))
	}
	card := new(Card)
	if err := json.Unmarshal(data, card); err != nil {
		return nil, fmt.Errorf("not an agent card: %w", err)
	}
	if card.Name == "" {
		return nil, errors.New(`not an agent card: it has no "name"`)
	}
	return card, nil
}

// Endpoint is an interface that we can speak to.
type Endpoint struct {
	URL     string // as the card has it: perhaps relative, or empty
	Dialect Dialect
	Binding string // one of the Binding constants
	Tenant  string
}

// Endpoints returns the interfaces that we speak, in the card's order of
// preference. A card that names no version may be of 0.2 or of the draft, and
// gives both.
func (c *Card) Endpoints() []Endpoint {
	offered := c.Interfaces
	if len(offered) == 0 {
		offered = append([]Interface{{URL: c.URL, Binding: c.PreferredTransport}}, c.AdditionalInterfaces...)
	}
	var endpoints []Endpoint
	for _, i := range offered {
		version := cmp.Or(i.Version, c.ProtocolVersion)
		e := Endpoint{URL: i.URL, Tenant: i.Tenant, Dialect: V03}
		if strings.HasPrefix(version, "1") || version == "" && len(c.Interfaces) > 0 {
			e.Dialect = V1
		} else if version == "0.1" || strings.HasPrefix(version, "0.1.") {
			e.Dialect = Draft
		}
		e.Binding = strings.ToUpper(cmp.Or(i.Binding, i.Transport, BindingJSONRPC))
		switch e.Binding {
		case BindingJSONRPC:
		case BindingHTTP, BindingGRPC:
			if e.Dialect != V1 {
				e.Dialect = V03Proto
			}
		default:
			continue
		}
		endpoints = append(endpoints, e)
		if version == "" && e.Dialect == V03 {
			endpoints = append(endpoints, Endpoint{URL: i.URL, Dialect: Draft, Binding: BindingJSONRPC})
		}
	}
	return endpoints
}

// FindExtension returns the card's declaration of an extension, or nil.
func (c *Card) FindExtension(uri string) *Extension {
	for i, e := range c.Capabilities.Extensions {
		if e.URI == uri {
			return &c.Capabilities.Extensions[i]
		}
	}
	return nil
}

// Tools returns the MCP definitions in our extension by skill id, or nil.
func (c *Card) Tools() map[string][]byte {
	extension := c.FindExtension(ExtensionURI)
	if extension == nil {
		return nil
	}
	tools := map[string][]byte{}
	for tool := range jsonrpc.Elements(jsonrpc.Get(extension.Params, "tools")) {
		tools[string(jsonrpc.Text(jsonrpc.Get(tool, "name")))] = tool
	}
	return tools
}
