package app

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/a2a2mcp"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

var (
	// namedAgent matches NAME=URL, and no URL that only has = in its query.
	namedAgent = regexp.MustCompile(`(?s)^([\w-]+)=(.*)$`)
	// addressedHeader matches AGENT=Name: value; a header's name cannot contain =.
	addressedHeader = regexp.MustCompile(`(?s)^([\w-]+|https?://[^\s=]+)=(.*)$`)
)

// agentArgument is one parsed [NAME=]URL, with the headers that are addressed to it.
type agentArgument struct {
	name    string
	url     *url.URL
	headers []string
	// portHeaders are for other ports of the agent's host, such as that of gRPC.
	portHeaders []portHeader
}

type portHeader struct {
	origin *url.URL
	line   string
}

// buildAgents returns the agents of args, each with a transport that has its credentials.
func buildAgents(args []string, upstream UpstreamConfig) ([]a2a2mcp.Agent, error) {
	parsed, err := parseAgents(args, upstream)
	if err != nil {
		return nil, err
	}
	agents := make([]a2a2mcp.Agent, len(parsed))
	for i, agent := range parsed {
		upstream.Headers = agent.headers
		transport, err := upstream.newTransport(agent.url)
		if err != nil {
			return nil, err
		}
		for _, h := range agent.portHeaders {
			header, err := parseHeaders([]string{h.line})
			if err != nil {
				return nil, err
			}
			transport = netguard.WithHeader(h.origin, header, transport)
		}
		agents[i] = a2a2mcp.Agent{URL: agent.url.String(), Name: agent.name, Transport: transport}
	}
	return agents, nil
}

// parseAgents returns a [*UsageError] for a credential whose agent is ambiguous.
func parseAgents(args []string, upstream UpstreamConfig) ([]agentArgument, error) {
	agents := make([]agentArgument, len(args))
	sameOrigin := true
	for i, arg := range args {
		if match := namedAgent.FindStringSubmatch(arg); match != nil {
			agents[i].name, arg = match[1], match[2]
		}
		var err error
		agents[i].url, err = parseUpstreamURL(arg)
		if err != nil {
			return nil, UsageErrorf("agent number %d: %w", i+1, err)
		}
		sameOrigin = sameOrigin && netguard.SameOrigin(agents[i].url, agents[0].url)
	}
	oauth := upstream.OAuth
	if !sameOrigin && cmp.Or(oauth.ClientID, oauth.ClientSecret, oauth.Issuer, oauth.TokenURL, upstream.CertFile) != "" {
		return nil, UsageErrorf("--client-id, --client-cert and the related flags are for one origin, and the agents have several: use bridge serve, or a bridge for each")
	}
	for i, line := range upstream.Headers {
		if err := assignHeader(agents, line, sameOrigin); err != nil {
			return nil, UsageErrorf("--header number %d %w", i+1, err)
		}
	}
	return agents, nil
}

func assignHeader(agents []agentArgument, line string, sameOrigin bool) error {
	isTarget := func(agentArgument) bool { return true }
	if match := addressedHeader.FindStringSubmatch(line); match != nil {
		line, isTarget = match[2], func(a agentArgument) bool { return a.matchesLabel(match[1]) }
		if !slices.ContainsFunc(agents, isTarget) && assignPortHeader(agents, match[1], line) {
			return nil
		}
	} else if !sameOrigin {
		return errors.New("must say which agent it is for, as they have several origins: 'URL=Name: value' or 'NAME=Name: value'")
	}
	if !slices.ContainsFunc(agents, isTarget) {
		return errors.New("starts with a name or URL that is no agent's")
	}
	for i := range agents {
		if isTarget(agents[i]) {
			agents[i].headers = append(agents[i].headers, line)
		}
	}
	return nil
}

// assignPortHeader reports false unless label is an origin at some agent's host.
func assignPortHeader(agents []agentArgument, label, line string) (assigned bool) {
	origin, err := parseUpstreamURL(label)
	if err != nil || strings.Trim(origin.Path, "/") != "" {
		return false
	}
	for i, agent := range agents {
		if strings.EqualFold(agent.url.Hostname(), origin.Hostname()) {
			agents[i].portHeaders = append(agents[i].portHeaders, portHeader{origin, line})
			assigned = true
		}
	}
	return assigned
}

// matchesLabel reports whether label is the agent's name, its URL or its origin.
func (a agentArgument) matchesLabel(label string) bool {
	u, err := parseUpstreamURL(label)
	if err != nil {
		return label == a.name
	}
	path := strings.Trim(u.Path, "/")
	return netguard.SameOrigin(u, a.url) && (path == "" || path == strings.Trim(a.url.Path, "/"))
}
