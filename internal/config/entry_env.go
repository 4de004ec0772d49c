package config

import (
	"cmp"
	"maps"
	"regexp"
	"strings"
)

// bareVariable matches a value that its author probably meant as a reference.
var bareVariable = regexp.MustCompile(`^\$\{?[A-Z][A-Z0-9_]*\}?$`)

// readEnv also makes the entry's variables known to x. As in the hosts, env wins
// over envFile and env_vars.
func (e *Entry) readEnv(keys *entryKeys, x *expander) error {
	envFile, err := x.expandPath(keys.envFile)
	if err != nil {
		return err
	}
	if envFile != "" {
		x.file.config.Sources = append(x.file.config.Sources, envFile)
		x.own, err = readEnvFile(envFile)
		if err != nil {
			return keys.envFile.errorf("%w", err)
		}
	}
	e.Env = map[string]string{}
	maps.Copy(e.Env, x.own)
	for _, element := range keys.envVars.elements() { // Codex: "NAME" or {name = "NAME"}
		name, err := cmp.Or(element.find("name"), element).scalar()
		if err != nil {
			return err
		}
		if value := x.lookupOptional(element, name); value != "" {
			e.Env[name] = value
		}
	}
	members, err := keys.env.members()
	if err != nil {
		return err
	}
	for _, member := range members {
		if member.key == "" || strings.ContainsAny(member.key, "=\x00") {
			return member.errorf("this is not a variable's name")
		}
		if member.kind() == nullNode {
			delete(e.Env, member.key)
			continue
		}
		e.Env[member.key], err = x.expand(member)
		if err != nil {
			return err
		}
		if e.Env[member.key] == member.text && bareVariable.MatchString(member.text) {
			x.file.addNotice(member, "the value is passed on as text, since this format does not expand that form of variable")
		}
	}
	x.own = e.Env
	return nil
}
