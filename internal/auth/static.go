package auth

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Token is a static token. Tokens of one name are one identity, which is how a
// token is replaced without a gap.
type Token struct {
	Name, Secret string
	Scopes       []string
}

// DefaultName is the name of a token that was given none.
const DefaultName = "default"

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// ReadTokens reads a file that holds one token alone, or lines of the form
// "NAME: TOKEN SCOPE...". Blank lines and those that start with # are skipped.
// No error quotes the file.
func ReadTokens(path string) ([]Token, error) {
	data, err := os.ReadFile(path)
	if err == nil { // Windows saves text with a byte-order mark, and often as UTF-16
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, err
	}
	var tokens []Token
	unnamedLine := 0
	for i, line := range lineEnd.Split(string(data), -1) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0 || strings.HasPrefix(fields[0], "#"):
		case len(fields) == 1 && !strings.HasSuffix(fields[0], ":"):
			tokens, unnamedLine = append(tokens, Token{Name: DefaultName, Secret: fields[0]}), i+1
		case len(fields) == 1 || len(fields[0]) == 1 || !strings.HasSuffix(fields[0], ":") || strings.HasPrefix(fields[1], "#"):
			return nil, fmt.Errorf(`%s:%d: write "NAME: TOKEN", with a colon and a space between them`, path, i+1)
		default:
			scopes, _, _ := strings.Cut(strings.Join(fields[2:], " "), "#")
			tokens = append(tokens, Token{strings.TrimSuffix(fields[0], ":"), fields[1], splitScopes(scopes)})
		}
	}
	switch {
	case len(tokens) == 0:
		return nil, fmt.Errorf("%s contains no token", path)
	case len(tokens) > 1 && unnamedLine > 0:
		return nil, fmt.Errorf(`%s:%d: each of several tokens needs a name: write "NAME: TOKEN"`, path, unnamedLine)
	}
	return tokens, nil
}

func indexTokens(tokens []Token) (map[digest]*credential, error) {
	index := make(map[digest]*credential, len(tokens))
	for _, t := range tokens {
		if t.Secret == "" || strings.ContainsFunc(t.Secret, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("the token named %q must be printable ASCII with no spaces", t.Name)
		}
		cred := &credential{Identity: "token:" + t.Name, Scopes: t.Scopes, key: sha256.Sum256([]byte(t.Secret))}
		if duplicate := index[cred.key]; duplicate != nil {
			return nil, fmt.Errorf("%s and %s have the same token", duplicate.Identity, cred.Identity)
		}
		index[cred.key] = cred
	}
	return index, nil
}
