//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bench/load"
)

// newBridgeSubject returns the bridge, run in some way.
func newBridgeSubject(deploy func(*deployment)) subject {
	return subject{name: "bridge", isBridge: true, store: "disk", deploy: deploy}
}

func (s subject) withName(name string) subject {
	s.name = name
	return s
}

// withModernClient has the load speak 2026-07-28 to a subject.
func withModernClient(s subject) subject {
	deploy := s.deploy
	s.deploy = func(d *deployment) {
		deploy(d)
		d.options.Protocol = load.Modern
	}
	return s
}

// newStdio2httpSubject returns the bridge over the workload's server, each with some flags.
func newStdio2httpSubject(flags, serverFlags string) subject {
	return newBridgeSubject(func(d *deployment) {
		d.setTarget(d.startStdio2http(d.serverCommand(strings.Fields(serverFlags)...), strings.Fields(flags)...), "/mcp")
	})
}

// listRegistryPeers run with their defaults, but on loopback and without logging.
func listRegistryPeers() []subject {
	return []subject{
		mcpProxy,
		{name: "go-sdk", store: "memory", deploy: func(d *deployment) {
			d.setTarget(d.start(slices.Concat([]string{d.build("bench/baselines/sdkproxy"), "-listen", "{address}", "--"}, d.serverCommand())...), "/mcp")
		}},
		supergateway,
	}
}

var supergateway = subject{name: "supergateway", deploy: func(d *deployment) {
	d.setTarget(d.start("node", d.install(supergatewayPackage), "--stdio", "exec "+strings.Join(d.serverCommand(), " "),
		"--outputTransport", "streamableHttp", "--stateful", "--host", "127.0.0.1", "--port", "{port}", "--logLevel", "none"), "/mcp")
}}

// sharedSupergateway puts all sessions on one process, for which it has no flag.
var sharedSupergateway = subject{name: "supergateway-shared", deploy: func(d *deployment) {
	config := fmt.Appendf(nil, `{"mcpServers":{"server":{"stdio":%q,"outputTransport":"streamableHttp","stateful":true,"processSharing":"all","minProcesses":1}}}`,
		"exec "+strings.Join(d.serverCommand(), " "))
	d.setTarget(d.start("node", d.install(supergatewayPackage), "--config", d.writeFile("config.json", config),
		"--host", "127.0.0.1", "--port", "{port}", "--logLevel", "none"), "/server/mcp")
}}

var mcpProxy = subject{name: "mcp-proxy", store: "memory", deploy: func(d *deployment) {
	command := []string{"node", d.install(mcpProxyPackage), "--host", "127.0.0.1", "--port", "{port}", "--"}
	d.setTarget(d.start(append(command, d.serverCommand()...)...), "/mcp")
}}

func newShellPeer(name, command string) subject {
	return subject{name: name, deploy: func(d *deployment) {
		d.setTarget(d.start("env", "PORT={port}", "SERVER="+strings.Join(d.serverCommand(), " "), "sh", "-c", command), "/mcp")
	}}
}

func listSkillAsToolSubjects() []subject {
	return []subject{
		newBridgeSubject(func(d *deployment) { d.setTarget(d.startBridge("a2a2mcp", d.startAgent()), "/mcp") }),
		{name: "go-sdk", deploy: func(d *deployment) {
			d.setTarget(d.start(d.build("bench/baselines/plaina2a2mcp"), "-listen", "{address}", d.startAgent()), "/mcp")
		}},
	}
}

func listToolAsSkillSubjects() []subject {
	return []subject{
		newBridgeSubject(func(d *deployment) {
			d.setTarget(d.startBridge("mcp2a2a", append([]string{"--"}, d.serverCommand()...)...), "/a2a")
		}),
		{name: "a2a-go", store: "memory", deploy: func(d *deployment) {
			d.setTarget(d.start(d.build("bench/baselines/sdkagent"), "-listen", "{address}"), "/a2a")
		}},
	}
}

// listReplicaSubjects returns the bridge on Redis: called on the node that owns the
// sessions, and called on another, where both nodes are measured.
func listReplicaSubjects() []subject {
	node := func(d *deployment) *process {
		if d.redis == nil {
			server, err := exec.LookPath("valkey-server")
			if err != nil {
				server = "redis-server"
			}
			d.redis = d.start(server, "--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--dir", d.dir)
		}
		return d.startStdio2http(d.serverCommand(), "--store", "redis://"+d.redis.address)
	}
	return []subject{
		{name: "owner", isBridge: true, store: "Redis", deploy: func(d *deployment) { d.setTarget(node(d), "/mcp") }},
		{name: "other-node", isBridge: true, store: "Redis", deploy: func(d *deployment) {
			d.setTarget(node(d), "/mcp")
			d.options.SessionURL = d.options.URL
			d.setTarget(node(d), "/mcp")
		}},
		mcpProxy,
	}
}
