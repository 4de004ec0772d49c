package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// sampleTools are the names on which the tests try an entry's filters.
var sampleTools = []string{"read", "write", "delete", "DELETE", "drop_table"}

// listAllowedTools returns those of names that pass all of e's filters.
func listAllowedTools(e Entry, names []string) []string {
	for _, filter := range e.ToolFilters {
		isAllowed := filter.Compile()
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isAllowed([]byte(name)) })
	}
	return names
}

// formatEntries returns a line for each entry, with DIR for dir.
func formatEntries(config *Config, dir string) (lines []string) {
	for _, e := range config.Entries {
		line := fmt.Sprintf("%s %q in %s env=%v", e.Name, e.Command, e.Dir, e.Env)
		switch {
		case e.Err != nil:
			line = e.Err.Error()
		case e.Disabled:
			line = e.Name + " disabled"
		case e.Kind == HTTP:
			line = fmt.Sprintf("%s %s sse=%t %v", e.Name, e.URL, e.SSE, e.Header)
		}
		if e.ToolFilters != nil && !e.Disabled {
			line += fmt.Sprint(" tools=", listAllowedTools(e, sampleTools))
		}
		lines = append(lines, strings.ReplaceAll(line, dir, "DIR"))
	}
	return lines
}

// assertNotices checks that the notices contain the expected texts, in order.
func assertNotices(t *testing.T, config *Config, expected ...string) {
	t.Helper()
	if !slices.EqualFunc(config.Notices, expected, strings.Contains) || strings.Contains(fmt.Sprint(config.Notices), "s3cret") {
		t.Errorf("notices:\n got %q\nwant %q", config.Notices, expected)
	}
}

func TestEachHostsFormat(t *testing.T) {
	t.Setenv("CONFIG_TOKEN", "s3cret")
	tests := []struct {
		path             string
		entries, notices []string
	}{
		{".gemini/settings.json", []string{
			`local ["python" "tools/server.py" "--region=eu" "$CONFIG_UNSET"] in DIR env=map[API_KEY:s3cret OPTIONAL:] tools=[read write]`,
			`remote https://mcp.example.com/mcp sse=false map[Authorization:[Bearer s3cret]]`,
			"experimental disabled", "Paused disabled",
		}, []string{"mcp.serverCommand: the key is ignored", "local.timeout: the key is ignored", "env.OPTIONAL: a variable", "args[2]: a variable"}},
		{".codex/config.toml", []string{
			`local ["python" "tools/server.py" "C:\\Users\\${literal}"] in DIR env=map[CONFIG_TOKEN:s3cret PORT:5432] tools=[read write]`,
			`remote https://mcp.example.com/mcp sse=false map[Authorization:[Bearer s3cret] X-Key:[s3cret] X-Region:[eu]]`,
			"old-one disabled",
		}, []string{"config.toml:14:1: mcp_servers.local.startup_timeout_sec: the key is ignored", "env_vars[1]: the variable"}},
		{".zed/settings.json", []string{
			`local ["python" "tools/server.py"] in DIR env=map[] tools=[read write]`,
			`nested ["node" "a.js"] in DIR env=map[]`,
			`remote https://mcp.example.com/mcp sse=false map[X-Region:[eu]]`,
			"mcp-server-github disabled",
		}, []string{"mcp-server-github: the entry is left out"}},
		{"opencode.jsonc", []string{
			`local ["python" "tools/my server.py"] in DIR env=map[API_KEY:s3cret] tools=[read write]`,
			`remote https://mcp.example.com/mcp sse=false map[Authorization:[Bearer s3cret]] tools=[read write delete DELETE]`,
			"old disabled",
		}, nil},
		{".mcp.json", []string{
			`local ["python" "DIR/server.py"] in DIR env=map[LEVEL:info] tools=[read write]`,
			`remote https://mcp.example.com/sse sse=true map[] tools=[]`,
			"old disabled",
		}, []string{"remote.headersHelper: the key is ignored"}},
		{".roo/mcp.json", []string{
			`local ["python" "tools/server.py"] in DIR env=map[API_KEY:s3cret] tools=[read write]`,
			`remote https://mcp.example.com/mcp sse=false map[]`,
		}, []string{"local.watchPaths: the key is ignored"}},
		{"cline_mcp_settings.json", []string{
			`local ["python" "server.py"] in DIR env=map[]`,
			`remote https://mcp.example.com/mcp sse=false map[X-Region:[eu]]`,
		}, []string{"local.timeout: the key is ignored"}},
		{".codeium/windsurf/mcp_config.json", []string{
			`remote https://mcp.example.com/mcp sse=false map[Authorization:[Bearer s3cret]] tools=[read write drop_table]`,
		}, nil},
	}
	for encoding, encode := range encodings {
		dir, testdata := t.TempDir(), os.DirFS("testdata/hosts")
		if err := fs.WalkDir(testdata, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := fs.ReadFile(testdata, path)
			writeFile(t, filepath.Join(dir, path), encode(string(text)))
			return err
		}); err != nil {
			t.Fatal(err)
		}
		for _, test := range tests {
			t.Run(encoding+"/"+test.path, func(t *testing.T) {
				config, err := loadFile(filepath.Join(dir, test.path))
				if err != nil {
					t.Fatal(err)
				}
				if got := formatEntries(config, dir); !slices.Equal(got, test.entries) {
					t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(test.entries, "\n"))
				}
				assertNotices(t, config, test.notices...)
			})
		}
	}
}

func TestClaudeCodeProjects(t *testing.T) {
	home, project := t.TempDir(), t.TempDir()
	path := writeFile(t, filepath.Join(home, ".claude.json"), fmt.Sprintf(`{"numStartups": 4,
		"mcpServers": {"both": {"command": "user"}, "off": {"command": "x"}},
		"projects": {
			%q: {"mcpServers": {"both": {"command": "local"}, "db": {"command": "./db"}}, "disabledMcpServers": ["off"]},
			"/empty": {"mcpServers": {}}}}`, project))
	config, err := Load([]string{path}, "")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := formatEntries(config, home), []string{`both ["user"] in DIR env=map[]`, `off ["x"] in DIR env=map[]`}; !slices.Equal(got, want) {
		t.Errorf("without a project: got %q, want %q", got, want)
	}
	assertNotices(t, config, fmt.Sprintf("choose one with --project DIR: %q (both, db)", project))

	config, err = Load([]string{path}, project+"/")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := formatEntries(config, project), []string{"off disabled", `both ["local"] in DIR env=map[]`, `db ["DIR/db"] in DIR env=map[]`}; !slices.Equal(got, want) {
		t.Errorf("with a project: got %q, want %q", got, want)
	}
	assertNotices(t, config)
}

func TestSeveralFiles(t *testing.T) {
	dir := t.TempDir()
	first := writeFile(t, filepath.Join(dir, "a.json"), `{"bridge": {"shared": true}, "mcpServers": {"a": {"command": "x"}}}`)
	second := writeFile(t, filepath.Join(dir, "b", "b.toml"), "bridge.deny-tool = ['x']\n[mcp_servers.b]\ncommand = 'x'")
	config, err := Load([]string{first, second}, "")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := formatEntries(config, dir), []string{`a ["x"] in DIR env=map[]`, `b ["x"] in DIR/b env=map[]`}; !slices.Equal(got, want) || len(config.Settings) != 2 {
		t.Errorf("got %q and %v, want %q and two settings", got, config.Settings, want)
	}
	for text, want := range map[string]string{
		`{"servers": {"a": {"command": "y"}}}`:         `"a", is taken by ` + first,
		`{"bridge": {"shared": false}, "servers": {}}`: "it is also at " + first,
	} {
		if _, err := Load([]string{first, writeFile(t, filepath.Join(dir, "c.json"), text)}, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestToolFilters(t *testing.T) {
	names := []string{"read", "a.b", "a_b", "[x]"}
	for _, test := range []struct{ text, allowed, description string }{
		{`{"mcpServers": {"s": {"command": "x", "includeTools": []}}}`, "[]", "[includeTools: no tools]"},
		{`{"mcpServers": {"s": {"command": "x", "includeTools": ["[x]", "READ"]}}}`, "[[x]]", `[includeTools: only "[x]", "READ"]`},
		{`{"mcpServers": {"s": {"command": "x", "exclude_tools": ["a.b", "re*"]}}}`, "[a_b [x]]", `[exclude_tools: not "a.b", "re*"]`},
		{`{"mcpServers": {"s": {"command": "x", "tools": ["*"]}}}`, "[read a.b a_b [x]]", "[]"},
		{`{"mcpServers": {"s": {"command": "x", "tools": ["read"]}}}`, "[read]", `[tools: only "read"]`},
		{`{"mcpServers": {"s": {"transport": {"command": "x", "disabledTools": ["read"]}}}}`, "[a.b a_b [x]]", `[disabledTools: not "read"]`},
		{`{"mcpServers": {"s": {"command": "x"}}, "excludeTools": ["s__read"]}`, "[a.b a_b [x]]", `[excludeTools: not "read"]`},
		{`{"mcp": {"my s": {"command": ["x"]}}, "permission": {"my_s_a_b": "deny"}}`, "[read [x]]", `[tools, permission: not "a_b"]`},
		{`{"mcp": {"s": {"command": ["x"]}}, "permission": "deny"}`, "[]", "[tools, permission: no tools]"},
		{`{"mcp": {"s": {"command": ["x"]}}, "permission": {"s_a*": "deny", "s_a?b": "allow", "s_read": "deny"}}`, "[a.b a_b [x]]", `[tools, permission: not "a*"; but "a?b"; not "read"]`},
		{`{"$schema": "https://opencode.ai/config.json", "mcp": {"servers": {"s": {"command": ["x"]}}},
			"permissions": [{"action": "s_read", "resource": "*", "effect": "deny"}]}`, "[a.b a_b [x]]", `[tools, permission: not "read"]`},
		{`{"context_servers": {"s": {"command": "x"}}, "agent": {"default_profile": "minimal"}}`, "[]", "[agent.profiles.minimal: no tools]"},
	} {
		config, err := loadFile(writeFile(t, filepath.Join(t.TempDir(), "c.json"), test.text))
		if err != nil {
			t.Fatal(err)
		}
		e := config.Entries[0]
		if allowed := fmt.Sprint(listAllowedTools(e, names)); e.Err != nil || allowed != test.allowed || fmt.Sprint(e.ToolFilters) != test.description {
			t.Errorf("%s\n got %s %v %v\nwant %s %s", test.text, allowed, e.ToolFilters, e.Err, test.allowed, test.description)
		}
	}
}

func TestDescribeHidesOnlyWhatMayBeSecret(t *testing.T) {
	t.Setenv("CONFIG_TOKEN", "plain")
	for line, want := range map[string]string{
		"npx -y @upstash/context7-mcp@1.0.14 --port 8080 /home/Zoë/MyFiles":           "",
		"docker run -i --rm -e GITHUB_TOKEN ghcr.io/github/github-mcp-server:latest":  "",
		"npx mcp-remote https://mcp.example.com/v1/sse --transport=sse-only":          "",
		"x --api-key word --token=word -p word --header Authorization:word":           "x --api-key *** --token=*** -p *** --header ***",
		"x -e LEVEL=word ann:word ${CONFIG_TOKEN} 'two words'":                        "x -e LEVEL=*** *** *** ***",
		"x sk-word a81f3c09d2 AbCdEfGhIj 123e4567-e89b-12d3-a456-426614174000 482913": "x *** *** *** *** ***",
		"x postgresql://ann:word@db:5432/shop https://h/s/a81f3c09d2/mcp?key=word":    "x postgresql://db:5432/shop https://h/***?***",
	} {
		config, err := loadFile(writeFile(t, filepath.Join(t.TempDir(), "c.json"), fmt.Sprintf(`{"servers": {"a": {"command": %q}}}`, line)))
		if err != nil {
			t.Fatal(err)
		}
		if got := config.Entries[0].Describe(); got != cmp.Or(want, line) {
			t.Errorf("got  %s\nwant %s", got, cmp.Or(want, line))
		}
	}
}

func TestUserLevelRulesHoldForAProjectsFile(t *testing.T) {
	home, project := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	for path, text := range map[string]string{
		".claude/settings.json":          `{"permissions": {"deny": ["mcp__db__delete", "mcp__db__drop_table"]}}`,
		".config/zed/settings.json":      `{"agent": {"default_profile": "p", "profiles": {"p": {"context_servers": {"db": {"tools": {"read": true, "write": true}}}}}}}`,
		".config/opencode/opencode.json": `{"permission": {"db_*": "deny", "db_read": "allow"}}`,
		".gemini/settings.json":          `{"tools": {"exclude": ["drop_table"]}}`,
		".gemini/policies/empty.toml":    "",
		".gemini/policies/mine.toml": `
			[[rule]]
			mcpName = "db"
			toolName = ["read", "write", "drop_table"]
			decision = "ask_user"
			priority = 200
			[[rule]]
			toolName = "mcp_*"
			decision = "deny"
			priority = 100
			[[rule]]
			mcpName = "*"
			decision = "allow"
			priority = 900
			modes = ["yolo"]
			[[rule]]
			mcpName = "db"
			argsPattern = "s3cret"
			decision = "deny"
			priority = 300`,
	} {
		writeFile(t, filepath.Join(home, path), text)
	}
	for path, text := range map[string]string{
		".mcp.json":             `{"mcpServers": {"db": {"command": "x"}}}`,
		".zed/settings.json":    `{"context_servers": {"db": {"command": "x"}}}`,
		"opencode.json":         `{"mcp": {"db": {"command": ["x"]}}, "permission": {"db_write": "allow"}}`,
		".gemini/settings.json": `{"mcpServers": {"db": {"command": "x"}}}`,
	} {
		config, err := loadFile(writeFile(t, filepath.Join(project, path), text))
		if err != nil {
			t.Fatal(err)
		}
		if got := listAllowedTools(config.Entries[0], sampleTools); !slices.Equal(got, []string{"read", "write"}) {
			t.Errorf("%s allows %q: %v", path, got, config.Entries[0].ToolFilters)
		}
		if strings.Contains(path, "gemini") {
			assertNotices(t, config, "rule[3]: the rule is not applied to db")
		}
	}
}
