version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    # The direction of imports; see docs/architecture.md. A final $ matches one package only.
    depguard:
      rules:
        # These know nothing of MCP or of serving.
        codecs-and-stores:
          files: ["${base-path}/jsonrpc/**", "${base-path}/eventstore/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bridge
            - pkg: github.com/agentbridge/agentbridge/internal/httpserve
        # The core imports no layer and no store.
        core:
          files: ["${base-path}/bridge/core/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bridge$
            - pkg: github.com/agentbridge/agentbridge/bridge/internal
            - pkg: github.com/agentbridge/agentbridge/eventstore
        # Layers are below package bridge, which exports them, and serve no HTTP.
        layers:
          files: ["${base-path}/bridge/internal/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bridge$
            - pkg: github.com/agentbridge/agentbridge/internal/httpserve
        # The A2A client knows nothing of MCP.
        a2a-client:
          files: ["${base-path}/bridge/internal/a2aclient/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bridge/core
        # Tool selection does no I/O.
        tool-selection:
          files: ["${base-path}/bridge/internal/toolselect/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/eventstore
            - pkg: net
            - pkg: os$
        # Frontends register their protocols with the HTTP server.
        http-server:
          files: ["${base-path}/internal/httpserve/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/internal/a2a
        # Only app and gateway join frontends and backends, which never import each other.
        frontends:
          files: ["${base-path}/bridge/**", "${base-path}/internal/**", "!${base-path}/internal/app/**", "!${base-path}/internal/gateway/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bridge/stdio2http
            - pkg: github.com/agentbridge/agentbridge/bridge/http2stdio
            - pkg: github.com/agentbridge/agentbridge/bridge/a2a2mcp
            - pkg: github.com/agentbridge/agentbridge/bridge/mcp2a2a
            - pkg: github.com/agentbridge/agentbridge/internal/app
        # Nothing imports what is built on it, and the official SDKs stay off the request path.
        library:
          files: ["${base-path}/bridge/**", "${base-path}/eventstore/**", "${base-path}/internal/**", "${base-path}/jsonrpc/**", "!$test"]
          deny:
            - pkg: github.com/agentbridge/agentbridge/bench
            - pkg: github.com/agentbridge/agentbridge/e2e
            - pkg: github.com/agentbridge/agentbridge/internal/gateway
            - pkg: github.com/spf13/cobra
            - pkg: github.com/modelcontextprotocol/go-sdk/mcp
            - pkg: github.com/a2aproject/a2a-go/v2/a2asrv
    errcheck:
      exclude-functions:
        # It asserts that a call failed; the error is for those who want to know how.
        - (*github.com/agentbridge/agentbridge/internal/bridgetest.Response).Error
    forbidigo:
      forbid:
        - pattern: ^testing\.AllocsPerRun$
          msg: it counts other goroutines too; use alloctest.Count
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # MCP deprecates sampling, roots and logging, which peers still speak.
      - linters: [staticcheck]
        text: SEP-2577
      - linters: [forbidigo]
        path: internal/alloctest
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
