package app

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// StartupReportTimeout is how long the start-up output waits for a probe.
const StartupReportTimeout = 15 * time.Second

// printEndpoints prints the URLs at once, and the rest when the start-up probe has ended.
func printEndpoints(out io.Writer, s *Service, config Config) {
	if config.Endpoint.Publish {
		fmt.Fprintf(out, "A2A endpoint: %[1]s/a2a\nAgent card:   %[1]s%s\n", s.URL(), a2a.CardPath)
	}
	if config.GRPCAddr != "" {
		fmt.Fprintf(out, "gRPC address: %s\n", config.Endpoint.A2A.Options.GRPCAddress)
	}
	s.PrintSummary(out)
	if child, ok := config.Backend.(*ChildConfig); ok && config.Endpoint.Stack.Shared {
		fmt.Fprintf(out, "Children:     one for each identity (--shared), at most %d\n", child.Options.MaxChildren)
	} else if ok {
		fmt.Fprintf(out, "Children:     one for each session, at most %d\n", child.Options.MaxChildren)
	}
	printServer := func(result *ProbeResult) {
		name := "bridge"
		if config.Backend.Kind() == KindAgent {
			name = "agents"
		}
		if result != nil {
			fmt.Fprintf(out, "Server:       %s\n", result)
			name = cmp.Or(deriveEntryName(result.Server.Name), name)
		}
		if !config.Endpoint.Publish {
			s.PrintHostConfig(out, name)
		}
	}
	if s.monitor.probeDone == nil {
		printServer(nil)
		return
	}
	s.Go(func(ctx context.Context) {
		select {
		case <-s.monitor.probeDone:
		case <-time.After(StartupReportTimeout):
		}
		if ctx.Err() == nil {
			printServer(s.monitor.probeResult.Load())
		}
	})
}

var unsafeInEntryName = regexp.MustCompile(`[^a-z0-9_]+`)

// deriveEntryName turns a server's name, such as "mcp-servers/everything", into a key that every host accepts.
func deriveEntryName(serverName string) string {
	name := strings.ToLower(serverName[strings.LastIndexByte(serverName, '/')+1:])
	return strings.Trim(fmt.Sprintf("%.40s", unsafeInEntryName.ReplaceAllString(name, "-")), "-")
}

// PrintSummary prints the URLs of the MCP endpoint and the status page, and the store's location.
func (s *Service) PrintSummary(out io.Writer) {
	fmt.Fprintf(out, "MCP endpoint: %s/mcp\n", s.URL())
	if o := &s.httpOptions; o.Auth != nil || !o.NoAuth && o.PublicURL == "" {
		fmt.Fprintf(out, "Status page:  %s%s\n", s.URL(), status.Path)
	}
	fmt.Fprintf(out, "Event store:  %s\n", s.describeStore())
}

// PrintHostConfig prints an entry called name for a host's config file, if a host can reach the server.
func (s *Service) PrintHostConfig(out io.Writer, name string) {
	if s.isUnixSocket() && s.httpOptions.PublicURL == "" {
		return
	}
	url, headers := s.URL()+"/mcp", ""
	// A host skips OAuth sign-in if its config has an Authorization header.
	if o := &s.config.Listen.Auth.Options; s.httpOptions.Auth != nil && o.Issuer == "" && !o.OAuthServer {
		headers = `, "headers": {"Authorization": "Bearer YOUR_TOKEN"}`
	}
	fmt.Fprintf(out, "\nFor a host's config:\n\n  {\"mcpServers\": {%s: {\"type\": \"http\", \"url\": %s%s}}}\n\n",
		jsonrpc.String(name), jsonrpc.String(url), headers)
}
