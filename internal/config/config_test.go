package config

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// encodings are how editors and shells save the same text.
var encodings = map[string]func(string) string{
	"as it is":      func(s string) string { return s },
	"Notepad":       func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
	"no last break": strings.TrimSpace,
	"PowerShell's >": func(s string) string {
		s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return s
	},
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestMain(m *testing.M) {
	// The hosts' user-level files of whoever runs the tests must not apply.
	for name, value := range map[string]string{"HOME": "/nonexistent", "XDG_CONFIG_HOME": "", "CLAUDE_CONFIG_DIR": ""} {
		os.Setenv(name, value)
	}
	mcptest.Main(m)
}

func loadFile(path string) (*Config, error) { return Load([]string{path}, "") }

func TestHostFiles(t *testing.T) {
	t.Setenv("CONFIG_TOKEN", "s3cret")
	home, _ := os.UserHomeDir()
	for encoding, encode := range encodings {
		dir := t.TempDir()
		claude, project := filepath.Join(dir, "claude"), filepath.Join(dir, "project")
		files := map[string]map[string]Target{
			"claude/claude_desktop_config.json": {
				"filesystem": {Kind: Stdio, Dir: claude, Env: map[string]string{}, Command: []string{"npx", "-y", "@modelcontextprotocol/server-filesystem", `C:\Users\Zoë\My Files`}},
				"Brave-Search": {Kind: Stdio, Dir: claude, Env: map[string]string{"AUTH": "Bearer s3cret"},
					Command: []string{"npx", "mcp-remote", "https://search.example.com/mcp", "--header", "Authorization:Bearer s3cret"}},
			},
			"project/.cursor/mcp.json": {
				"time": {Kind: Stdio, Dir: project, Env: map[string]string{}, Command: []string{"uvx", "mcp-server-time"}},
				"docs": {Kind: HTTP, URL: "https://docs.example.com/mcp", Header: http.Header{"Authorization": {"Bearer s3cret"}}},
				"old":  {},
			},
			"project/.vscode/mcp.json": {
				"io-github-acme-db": {Kind: Stdio, Dir: filepath.Join(project, "tools"),
					Command: []string{filepath.Join(project, "tools", "bin", "db"), "--root", project, "--cache=" + home, "8"},
					Env:     map[string]string{"PASSWORD": "pa$SWORD#1", "DIRECTORY": `C:\Users\me`, "PORT": "5432"}},
				"refunds": {Kind: A2A, URL: "https://refunds.example.com", Header: http.Header{}},
				"paused":  {},
			},
		}
		copyTestdata := func(name string) string {
			text, err := os.ReadFile(filepath.Join("testdata", name))
			if err != nil {
				t.Fatal(err)
			}
			return writeFile(t, filepath.Join(dir, name), encode(strings.ReplaceAll(string(text), "\r", "")))
		}
		copyTestdata("project/db.env")
		for name, want := range files {
			file, err := loadFile(copyTestdata(name))
			if err != nil || len(file.Entries) != len(want) {
				t.Fatalf("%s, %s: %+v, %v", name, encoding, file, err)
			}
			for _, e := range file.Entries {
				if e.Err != nil || !reflect.DeepEqual(e.Target, want[e.Name]) || e.Disabled != (e.Kind == "") {
					t.Errorf("%s, %s:\n got %+v\nwant %+v", name, encoding, e, want[e.Name])
				}
			}
		}
	}
}

func TestSettings(t *testing.T) {
	file, err := loadFile("testdata/project/.vscode/mcp.json")
	if err != nil {
		t.Fatal(err)
	}
	top, own := file.Settings[0], file.Entries[0].Settings[0]
	if !strings.HasSuffix(top.Position, "mcp.json:4:27: bridge.deny-tool") || !top.List || len(top.Values) != 2 || own.Name != "readOnly" || own.Values[0] != "true" {
		t.Errorf("got %+v and %+v", top, own)
	}
	if len(file.Sources) != 2 {
		t.Errorf("the sources are %q", file.Sources)
	}
}

func TestACommandIsFoundInItsOwnPath(t *testing.T) {
	self, _ := os.Executable()
	e := Entry{Env: map[string]string{"PATH": "none" + string(os.PathListSeparator) + filepath.Dir(self)}}
	if found, left := e.findProgram(filepath.Base(self)), e.findProgram("npx"); found != self || left != "npx" {
		t.Errorf("got %q and %q", found, left)
	}
}

func TestCommandLines(t *testing.T) {
	dir := t.TempDir()
	program := writeFile(t, filepath.Join(dir, "tools", "Zoë's server"), "")
	for keys, want := range map[string][]string{
		`"command": "npx -y", "args": ["a b"], "url": ""`:    {"npx", "-y", "a b"},
		`"command": "sh -c 'a \"b\"' --k=\"c d\" '' it's"`:   {"sh", "-c", `a "b"`, "--k=c d", "", "it's"},
		`"command": "node C:\\new\\a.js"`:                    {"node", `C:\new\a.js`},
		`"command": "./Zoë's server", "cwd": "tools"`:        {program},
		`"command": "\"tools/Zoë's server\" -v", "args": []`: {program, "-v"},
	} {
		file, err := loadFile(writeFile(t, filepath.Join(dir, "c.json"), `{"servers": {"a": {`+keys+`}}}`))
		if err != nil {
			t.Fatal(err)
		}
		if e := file.Entries[0]; e.Err != nil || !reflect.DeepEqual(e.Command, want) {
			t.Errorf("%s gave %q, %v; want %q", keys, e.Command, e.Err, want)
		}
	}
}

func TestVariables(t *testing.T) {
	lookupEnv := func(name string) (string, bool) {
		value, ok := map[string]string{"BOTH": "ours", "EMPTY": "", "LOOP": "${LOOP}", "Files(x86)": "f"}[name]
		return value, ok
	}
	for written, want := range map[string]string{
		"${BOTH} ${env:BOTH}":             "own ours",
		"[${EMPTY}] ${LOOP}":              "[] ${LOOP}",
		"${NONE:-a:b} ${EMPTY:-c}":        "a:b c",
		"${env:Files(x86)}":               "f",
		"${workspaceFolderBasename}":      "app",
		"$${NONE} $NONE ${1} ${f%.*} ${a": "${NONE} $NONE ${1} ${f%.*} ${a",
	} {
		n, err := parseFile(writeFile(t, filepath.Join(t.TempDir(), "c.json"), `"`+written+`" // no line break`))
		if err != nil {
			t.Fatal(err)
		}
		x := (&file{workspace: "/work/app", lookupEnv: lookupEnv}).newExpander()
		x.own = map[string]string{"BOTH": "own"}
		if got, err := x.expand(n); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", written, got, err, want)
		}
	}
}

func TestEnvFiles(t *testing.T) {
	for text, want := range map[string]string{
		"K= # put yours here":         "",
		"K=#1":                        "#1",
		"  export K = a b #c #d ":     "a b",
		`K="say \"hi\"" # a greeting`: `say "hi"`,
		`K="C:\dir\"` + "\nL=\"x\"":   `C:\dir\`,
		`K=C:\new\$HOME`:              `C:\new\$HOME`,
		`K='a\n"b"'`:                  `a\n"b"`,
		"K=\"a\r\nb\\nc\"\r\n":        "a\nb\nc",
		"# Old Macs.\rK=à=b\r":        "à=b",
	} {
		env, err := readEnvFile(writeFile(t, filepath.Join(t.TempDir(), ".env"), text))
		if got, set := env["K"]; err != nil || !set || got != want {
			t.Errorf("%q gave %q, %v; want %q", text, env, err, want)
		}
	}
}

func TestErrors(t *testing.T) {
	entry := func(text string) string {
		return "{\"mcpServers\": {\n\"a\": " + text + ",\n\"b\": {\"command\": \"x\"}}}"
	}
	for _, test := range []struct {
		text, want string
		wholeFile  bool
	}{
		{entry(`{"command": "x", "args": ["s3cret${NOT_SET}"]}`), "c.json:2:32: mcpServers.a.args[0]: the variable NOT_SET is not set", false},
		{entry(`{"command": "x", "env": {"K": "${input:key}"}}`), "c.json:2:36: mcpServers.a.env.K: ${input:key} needs an editor", false},
		{entry(`{"command": "x", "args": "-y s3cret"}`), "an array is needed", false},
		{entry(`{"command": "x", "Command": "y"}`), "repeated", false},
		{entry(`{"command": "x", "envFile": "none.env"}`), "none.env", false},
		{entry(`{"command": "x", "envFile": "bad.env"}`), "bad.env:3: the line is not NAME=value", false},
		{entry(`{"command": "x", "url": "http://s3cret"}`), "both", false},
		{entry(`{"command": "x", "disabled": "maybe"}`), "true or false", false},
		{entry(`"npx s3cret"`), "mcpServers.a: an object is needed", false},
		{`{"mcpServers": {"//": "a note", "a": {}, "_comment": ["more"], "b": {"command": "x"}}}`, `mcpServers.a: it needs a "command"`, false},
		{entry(`{"command": " "}`), "empty", false},
		{entry(`{"command": "KEY=s3cret x"}`), `under "env"`, false},
		{entry(`{"command": "x", "deny-tool": ["y"]}`), `mcpServers.a.deny-tool: this key belongs in a "bridge"`, true},
		{entry(`{"command": "x", "denyTool": ["y"]}`), `belongs in a "bridge"`, true},
		{`{"read-only": true, "mcpServers": {}}`, `belongs in a "bridge"`, true},
		{entry(`{"type": "websocket", "url": "ws://h"}`), "the type must be", false},
		{entry(`{"type": "sse"}`), `needs a "url"`, false},
		{entry(`{"url": "example.com/s3cret"}`), "https://", false},
		{entry(`{"url": "http://h", "headers": {"K": "s3cret\r\nX: y"}}`), "a header cannot hold", false},
		{entry(`{"command": "x" "args": []}`), "c.json:2:22: invalid character", true},
		{entry(`{"command": "C:\Users\s3cret"}`), "c.json:2:18: invalid string", true},
		{entry(`{"command": s3cret}`), "c.json:2:18: invalid value", true},
		{entry(`{"command": "x", "bridge": {"a": {}}}`), "a string is needed", true},
		{entry(`{"command": "x", "bridge": {"read-only": true, "readOnly": false}}`), "repeated", true},
		{entry(`{"command": "x"}, "a!": {"command": "y"}`), `"a", is taken by`, true},
		{entry("{\"command\": \"caf\xe9\"}"), "UTF-8", true},
		{entry(`{"command": "x", "excludeTools": "a,b"}`), "mcpServers.a.excludeTools: an array is needed", false},
		{entry(`{"command": "x", "disabledTools": [{"name": "a"}]}`), "a string is needed", false},
		{entry(`{"url": "http://h", "bearer_token_env_var": "s3cret"}`), "unset or empty", false},
		{entry(`{"url": "http://h", "headers": {"K": "${file:none.txt}"}}`), "none.txt", false},
		{`{"mcp": {"a": {"type": "local", "command": ["x"]}}, "permission": {"a_*": "denny"}}`, "permission.a_*: allow, ask, deny", true},
		{`{"projects": {"/p": {"mcpServers": {"a": {"command": "x"}}}}}`, `--project DIR: "/p" (a)`, true},
		{"[mcp_servers.a]\ncommand = \"C:\\Tools\\s3cret\"", "c.json:2:14: invalid TOML", true},
		{"[mcp_servers.a]\nargs = [s3cret]", "c.json:2:9: invalid TOML", true},
		{"[mcp_servers.a]\n[mcp_servers.a]", "invalid TOML", true},
		{"[mcp_servers.a]\ncommand = 'x'\nargs = '-y s3cret'\n[mcp_servers.b]\ncommand = 'x'", "c.json:3:1: mcp_servers.a.args: an array", false},
		{`{"mcpServers": []}`, "an object is needed", true},
		{`{"tools": {}}`, `no "mcpServers"`, true},
		{" \n", "empty", true},
		{strings.Repeat("[", 4<<20), "objects and arrays", true},
	} {
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, "bad.env"), "A='\n'\nKEY=\"s3cret\n")
		file, err := loadFile(writeFile(t, filepath.Join(dir, "c.json"), test.text))
		if wholeFile := err != nil; wholeFile != test.wholeFile {
			t.Errorf("%.80s: Load gave %v", test.text, err)
			continue
		}
		if err == nil {
			err = file.Entries[0].Err
			if file.Entries[1].Err != nil {
				t.Errorf("%s broke its neighbour", test.text)
			}
		}
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.80s:\n got %v\nwant %s", test.text, err, test.want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(`{"mcp":{"servers":{"日本語":{"command":"a b","env":{"A":"${B:-c}"},"bridge":{"x":[1]}},"_a___b_":{"url":"http://h"}}}}`)
	f.Add("[mcp_servers.a]\ncommand = 'x'\nenv = {A.b = 1}\nenabled_tools = ['a*', \"\\\\\"]\n[[x]]\n[x.y]\n[[x]]\nz = [[1], {a = 2}]")
	f.Add(`{"mcp":{"a":{"type":"local","command":["x","--k=v"]}},"permission":{"*":"deny","?_é*":{"*":"ask"}}}`)
	path := filepath.Join(f.TempDir(), "c.json")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := loadFile(writeFile(t, path, text))
		if err != nil {
			return
		}
		for _, e := range file.Entries {
			if e.Name == "" || unsafeInName.MatchString(e.Name) || strings.Trim(e.Name, "_") != e.Name {
				t.Errorf("%q became %q", e.Key, e.Name)
			}
			if e.Err == nil && !e.Disabled && strings.Contains(e.Describe(), "\n") {
				t.Errorf("the description has a line break: %q", e.Describe())
			}
			for _, filter := range e.ToolFilters {
				filter.Compile()([]byte("a"))
			}
		}
	})
}
