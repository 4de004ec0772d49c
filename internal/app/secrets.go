package app

import (
	"net/url"
	"regexp"
	"strings"
)

// minSecretLength keeps values such as "true" and "basic" from being redacted everywhere.
const minSecretLength = 8

// secretName matches the name of a variable or a flag whose value is a credential.
var secretName = regexp.MustCompile(`(?i)(key|token|secret|password|passwd|passphrase|credentials?|authorization|auth|cookie|[_-]pat|[_-]pass)$`)

// findSecrets returns the credentials in a child's command line and environment, as NAME=value.
func findSecrets(command, env []string) (secrets []string) {
	add := func(name, value string) {
		if u, err := url.Parse(value); err == nil && u.User != nil {
			name = "PASSWORD"
			value, _ = u.User.Password()
		}
		if secretName.MatchString(name) && len(value) >= minSecretLength {
			secrets = append(secrets, strings.TrimLeft(name, "-")+"="+value)
		}
	}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		add(name, value)
	}
	previousFlag := ""
	for _, arg := range command {
		add(previousFlag, arg)
		previousFlag = ""
		if name, value, hasValue := strings.Cut(arg, "="); hasValue {
			add(name, value)
		} else if strings.HasPrefix(arg, "-") {
			previousFlag = arg
		}
	}
	return secrets
}
