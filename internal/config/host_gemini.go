package config

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// prepareGemini reads the user's other files, and those beside the config file.
func prepareGemini(f *file) error {
	f.loadGeminiEnv()
	userDir, dir := resolvePath(f.workspace, "~/.gemini"), filepath.Dir(f.root.source.path)
	enablement, enablementErr := f.readCompanions(filepath.Join(userDir, "mcp-server-enablement.json"), filepath.Join(dir, "mcp-server-enablement.json"))
	for _, root := range enablement {
		servers, _ := root.members() // Gemini CLI writes an object
		f.enablement = append(f.enablement, servers...)
	}
	return errors.Join(enablementErr, f.readGeminiPolicies(filepath.Join(userDir, "policies")), f.addUserSettings(filepath.Join(userDir, "settings.json")))
}

// readGeminiPolicies keeps the rules that hold in the default mode, lowest priority first.
func (f *file) readGeminiPolicies(dir string) error {
	names, _ := fs.Glob(os.DirFS(dir), "*.toml") // only a malformed pattern fails
	for i := range names {
		names[i] = filepath.Join(dir, names[i])
	}
	policies, err := f.readCompanions(names...)
	f.config.Sources = append(f.config.Sources, dir)
	for _, policy := range policies {
		for _, rule := range policy.find("rule").elements() {
			modes, modesErr := rule.find("modes").scalars()
			err = errors.Join(err, modesErr)
			if rule.find("subagent") == nil && (len(modes) == 0 || slices.Contains(modes, "default")) {
				f.policyRules = append(f.policyRules, rule)
			}
		}
	}
	rank := func(rule *node) int { // at equal priority, deny wins
		text, _ := rule.find("priority").scalar()
		priority, _ := strconv.Atoi(text) // 0 if it is absent
		if isDenyRule(rule) {
			return 2*priority + 1
		}
		return 2 * priority
	}
	slices.SortStableFunc(f.policyRules, func(a, b *node) int { return rank(a) - rank(b) })
	return err
}

func isDenyRule(rule *node) bool {
	return rule.find("decision") != nil && rule.find("decision").text == "deny"
}

// loadGeminiEnv makes the project's first .env file a source of variables, below the environment.
func (f *file) loadGeminiEnv() {
	for _, path := range []string{filepath.Join(f.workspace, ".gemini", ".env"), filepath.Join(f.workspace, ".env")} {
		f.config.Sources = append(f.config.Sources, path)
		if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() { // as a Python virtual environment is
			continue
		}
		variables, err := readEnvFile(path)
		if err != nil { // the file serves other programs too, and an entry may need nothing from it
			f.addNotice(f.root, "its .env file is ignored: %w", err)
		}
		f.lookupEnv = func(name string) (string, bool) {
			if value, isSet := os.LookupEnv(name); isSet {
				return value, true
			}
			value, isSet := variables[name]
			return value, isSet
		}
		return
	}
}

// restrictGemini applies "gemini mcp disable", each settings file and the user's policies.
func restrictGemini(f *file, e *Entry) (err error) {
	for _, server := range f.enablement {
		if strings.EqualFold(server.key, strings.TrimSpace(e.Key)) {
			enabled, boolErr := server.find("enabled").boolean(true)
			e.Disabled, err = e.Disabled || !enabled, errors.Join(err, boolErr)
		}
	}
	for _, settings := range f.layers {
		err = errors.Join(err, applyGeminiSettings(f, settings, e))
	}
	return errors.Join(err, applyGeminiPolicies(f, e))
}

func formatGeminiPrefix(e *Entry) string { return "mcp_" + sanitizeName(e.Key) + "_" }

// applyGeminiSettings applies mcp.allowed, mcp.excluded and tools.exclude.
func applyGeminiSettings(f *file, settings *node, e *Entry) error {
	allowed, err := settings.find("mcp", "allowed").scalars()
	e.Disabled = e.Disabled || len(allowed) > 0 && !slices.Contains(allowed, e.Key)
	err = errors.Join(err, e.disableIfListed(settings.findAll("mcp", "excluded")...))
	for _, list := range slices.Concat(settings.findAll("tools", "exclude"), settings.findAll("excludeTools")) {
		patterns, listErr := list.scalars()
		filter := ToolFilter{Source: f.describeSource(list), Sanitized: true}
		for _, pattern := range patterns { // a qualified name, or a bare one
			if strings.HasPrefix(pattern, "mcp_") {
				filter.addRules(formatGeminiPrefix(e), pattern, false)
			} else if !strings.Contains(pattern, "(") { // as in run_shell_command(rm), a built-in tool
				filter.addRules("", strings.TrimPrefix(pattern, e.Key+"__"), false)
			}
		}
		e.addToolFilter(filter)
		err = errors.Join(err, listErr)
	}
	return err
}

// applyGeminiPolicies skips a rule that depends on arguments or annotations, and
// reports it if it denies.
func applyGeminiPolicies(f *file, e *Entry) (err error) {
	filter := ToolFilter{Source: "~/.gemini/policies", Sanitized: true}
	for _, rule := range f.policyRules {
		server, serverErr := rule.find("mcpName").scalar()
		patterns, patternsErr := rule.find("toolName").scalars()
		err = errors.Join(err, serverErr, patternsErr)
		prefix := ""
		switch {
		case server == "":
			prefix = formatGeminiPrefix(e)
		case server != "*" && server != e.Key:
			continue
		case patterns == nil:
			patterns = []string{"*"}
		}
		isConditional := cmp.Or(rule.find("argsPattern"), rule.find("toolAnnotations"), rule.find("commandPrefix"), rule.find("commandRegex")) != nil
		for _, pattern := range patterns {
			if !isConditional {
				filter.addRules(prefix, pattern, !isDenyRule(rule))
			} else if isDenyRule(rule) && stripPrefix(pattern, prefix) != nil {
				f.addNotice(rule, "the rule is not applied to %s, as it depends on arguments or annotations", e.Name)
				break
			}
		}
	}
	e.addToolFilter(filter)
	return err
}
