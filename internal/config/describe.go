package config

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const redacted = "***"

var (
	// secretFlag matches a flag whose value is hidden, whatever it looks like.
	secretFlag = regexp.MustCompile(`(?i)^-[pkuwh]$|^-.*(key|token|secret|pass|pwd|auth|cred|bearer|cookie|header|session|dsn|conn|pin|pat$)`)
	flagName   = regexp.MustCompile(`^(-[A-Za-z]{1,2}|--[A-Za-z][\w-]*)$`)
	keyValue   = regexp.MustCompile(`(?s)^(-{0,2}[A-Za-z][\w.-]*)=(.*)$`)
	// nameOrPath matches package names, images, versions, paths and single words.
	nameOrPath = regexp.MustCompile(`^(?:[A-Za-z]:[\\/][^:]*|[/~.][^:=]*|[\pL\d@_][\pL\d@_./\\+^~-]*(?::(?:latest|v?\d+\.[\d.]+))?)$`)
	// tokenPrefix matches the start of well-known kinds of API key.
	tokenPrefix  = regexp.MustCompile(`^(sk|pk|rk|gh[pousr]|glpat|xox[a-z]|github_pat)[-_]`)
	alphanumeric = regexp.MustCompile(`[A-Za-z0-9]+`)
	// plainWord matches a run of letters and digits that is unlikely to be part of a key.
	plainWord = regexp.MustCompile(`^(?:.{1,5}|[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,12}){0,2}\d?|[A-Z]{6,10})$`)
)

// Describe returns the entry's command line or URL, and the names of its variables
// and headers. It shows package names, paths and flags, and hides what may be secret.
func (e *Entry) Describe() string {
	parts := []string{e.redactURL(e.URL)}
	if e.Kind == Stdio {
		words := []string{quoteIfNeeded(e.Command[0])}
		for i, arg := range e.Command[1:] {
			words = append(words, quoteIfNeeded(e.redactArgument(e.Command[i], arg)))
		}
		parts[0] = strings.Join(words, " ")
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		parts = append(parts, quoteIfNeeded(name)+"="+redacted)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Header)) {
		parts = append(parts, name+": "+redacted)
	}
	return strings.Join(parts, "  ")
}

// redactArgument returns arg, or what is safe to show of it after the word previous.
func (e *Entry) redactArgument(previous, arg string) string {
	match := keyValue.FindStringSubmatch(arg)
	switch {
	case flagName.MatchString(arg) && !e.mayBeSecret(arg):
		return arg
	case secretFlag.MatchString(previous) && flagName.MatchString(previous):
		return redacted
	case match != nil && e.mayBeSecret(match[1]):
		return redacted
	case match != nil && flagName.MatchString(match[1]):
		return match[1] + "=" + e.redactArgument(match[1], match[2])
	case match != nil: // NAME=value, as for docker -e
		return match[1] + "=" + redacted
	case strings.Contains(arg, "://"):
		return e.redactURL(arg)
	case nameOrPath.MatchString(arg) && !e.mayBeSecret(arg):
		return arg
	}
	return redacted
}

// redactURL drops the user and the fragment, and hides the query and a path that may be secret.
func (e *Entry) redactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return redacted
	}
	shown := u.Scheme + "://" + u.Host + u.EscapedPath()
	if e.mayBeSecret(u.Path) {
		shown = u.Scheme + "://" + u.Host + "/" + redacted
	}
	if u.RawQuery != "" {
		shown += "?" + redacted
	}
	return shown
}

// mayBeSecret reports whether text has a variable's value in it, or resembles a key.
func (e *Entry) mayBeSecret(text string) bool {
	return tokenPrefix.MatchString(text) ||
		slices.ContainsFunc(e.secrets, func(secret string) bool { return secret != "" && strings.Contains(text, secret) }) ||
		slices.ContainsFunc(alphanumeric.FindAllString(text, -1), func(word string) bool { return !plainWord.MatchString(word) })
}

// quoteIfNeeded quotes a word that has a space or an unprintable character.
func quoteIfNeeded(word string) string {
	if strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || !strconv.IsPrint(r) }) {
		return strconv.Quote(word)
	}
	return word
}
