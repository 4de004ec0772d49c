package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/config"
	"github.com/agentbridge/agentbridge/internal/gateway"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

func TestHelpShowsEachFlagOnceWithinTheWidth(t *testing.T) {
	const width = 70
	t.Setenv("COLUMNS", "70")
	flagRow, rawDefault := regexp.MustCompile(`(?m)^  --([\w-]+)`), regexp.MustCompile(`true\|false|e\+0|m0s`)
	for _, command := range newRootCommand().Commands() {
		var help strings.Builder
		command.SetOut(&help)
		printHelp(command, nil)
		rowCounts := map[string]int{}
		for _, match := range flagRow.FindAllStringSubmatch(help.String(), -1) {
			rowCounts[match[1]]++
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && rowCounts[flag.Name] != 1 {
				t.Errorf("%s has %d rows for --%s", command.Name(), rowCounts[flag.Name], flag.Name)
			}
		})
		for line := range strings.Lines(help.String()) {
			if isExample := strings.Contains(command.Example+"\n"+command.Long+"\n  "+command.UseLine()+"\n", line) && line[0] == ' '; len(line) > width+1 && !isExample ||
				rawDefault.MatchString(line) {
				t.Errorf("%s has the line %q", command.Name(), line)
			}
		}
		if command.Name() == "stdio2http" && strings.Contains(help.String(), "\nFlags:") {
			t.Errorf("a flag is in no group:\n%s", &help)
		}
	}
}

func TestSettingsResolvePathsByTheFlagsType(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config.json")
	bridgetest.Must(t, os.WriteFile(path, []byte(`{"bridge": {"listen": 9000, "dataDir": "data", "store-prefix": "plain", "retention": "1h", "deny-tool": "b"},
		"servers": {"a": {"type": "a2a", "url": "http://localhost", "bridge": {"verify-card": ["one.pem", "two.pem"], "name": "plain"}}}}`), 0o600))
	file, err := config.Load([]string{path}, "")
	bridgetest.Must(t, err)
	var flags pflag.FlagSet
	flags.SetOutput(io.Discard)
	commandLine := gateway.DefaultSettings()
	registerGatewayFlags(&flags, &commandLine)
	bridgetest.Must(t, flags.Parse([]string{"--retention=2h", "--deny-tool=a"}))
	decoder := settingsDecoder{commandLine, &flags}

	top, err := decoder.DecodeSettings(file.Settings)
	bridgetest.Must(t, err)
	service, policy := top.Service, top.Defaults.Endpoint.Stack.Policy
	got := []string{service.Listen.Options.Addr, service.Store.Dir, service.Replicas.Prefix, service.Store.Retention.String(), policy.Options.Deny[0], policy.Inherited[0].Deny[0]}
	if want := []string{"127.0.0.1:9000", filepath.Join(dir, "data"), "plain", "2h0m0s", "b", "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	entry, err := decoder.DecodeEntrySettings(top.Defaults.Nested(), config.A2A, file.Entries[0].Settings)
	bridgetest.Must(t, err)
	if want := []string{filepath.Join(dir, "one.pem"), filepath.Join(dir, "two.pem")}; !slices.Equal(entry.Files, want) || entry.Endpoint.A2A.Options.Name != "plain" {
		t.Errorf("the watched files are %q, and the name is %q", entry.Files, entry.Endpoint.A2A.Options.Name)
	}
}
