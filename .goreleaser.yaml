version: 2
project_name: agentbridge

builds:
  - main: ./cmd/bridge
    binary: bridge
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/agentbridge/agentbridge/internal/app.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [README.md, CHANGELOG.md, CONTRIBUTING.md, LICENSE*, docs/*, deploy/*, examples/replicas/*]

checksum:
  name_template: checksums.txt

changelog:
  disable: true # CHANGELOG.md has it
