package config

import (
	"fmt"
	"regexp"
	"strings"
)

// envLine matches a blank line, a comment or an assignment. Its groups are the
// name, and the value in double quotes, in single quotes or bare.
var envLine = regexp.MustCompile(`^[ \t]*(?:#.*` +
	`|(?:export[ \t]+)?([\w.-]+)[ \t]*[=:](?:[ \t]*(?:"((?:\\"|[^"])*)"|'([^']*)'|([^\s"'].*?)))??(?:[ \t]+#.*)?` +
	`)?[ \t]*\n`)

var (
	lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// Any other backslash, and every $, is plain text: passwords and paths have
	// them, and the dotenv libraries would drop them.
	envEscapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\"`, `"`)
)

func readEnvFile(path string) (map[string]string, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	env := map[string]string{}
	for rest, line := lineEndings.Replace(string(text))+"\n", 1; rest != ""; {
		match := envLine.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf("%s:%d: the line is not NAME=value, or a quote is not closed", path, line)
		}
		if name := match[1]; name != "" {
			env[name] = envEscapes.Replace(match[2]) + match[3] + match[4]
		}
		rest, line = rest[len(match[0]):], line+strings.Count(match[0], "\n")
	}
	return env, nil
}
