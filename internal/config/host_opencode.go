package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
)

// prepareOpencode reads the user's global config, which opencode merges below a project's.
func prepareOpencode(f *file) error {
	dir := filepath.Join(findUserConfigDir(), "opencode")
	return f.addUserSettings(filepath.Join(dir, "opencode.json"), filepath.Join(dir, "opencode.jsonc"))
}

// restrictOpencode applies the top-level tool rules, and then those of the default
// agent. A tool is named SERVER_TOOL, and the last matching rule wins.
func restrictOpencode(f *file, e *Entry) error {
	agent, err := f.findSetting("default_agent").scalar()
	agent = cmp.Or(agent, "build")
	levels := slices.Clone(f.layers)
	for _, settings := range f.layers {
		levels = append(levels, settings.find("agent", agent), settings.find("agents", agent))
	}
	filter, prefix := ToolFilter{Source: "tools, permission", Sanitized: true}, sanitizeName(e.Key)+"_"
	addRule := func(pattern string, action *node) {
		text, textErr := action.scalar()
		if !slices.Contains([]string{"true", "allow", "ask", "false", "deny"}, text) && textErr == nil {
			textErr = action.errorf("allow, ask, deny, true or false is needed here")
		}
		filter.addRules(prefix, pattern, text != "false" && text != "deny")
		err = errors.Join(err, textErr)
	}
	for _, level := range levels {
		for _, rules := range slices.Concat(level.findAll("tools"), level.findAll("permission")) {
			if rules.kind() != objectNode {
				addRule("*", rules)
				continue
			}
			for _, rule := range rules.children {
				if rule.kind() == scalarNode {
					addRule(rule.key, rule)
				} else if action := rule.find("*"); action != nil { // the only input pattern that an MCP call matches
					addRule(rule.key, action)
				}
			}
		}
		for _, rule := range level.find("permissions").elements() { // opencode 2
			action, resource, effect := rule.find("action"), rule.find("resource"), rule.find("effect")
			if action != nil && effect != nil && (resource == nil || resource.text == "*") {
				addRule(action.text, effect)
			}
		}
	}
	e.addToolFilter(filter)
	return err
}
