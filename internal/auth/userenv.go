package auth

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// envRule gives a variable the value of a header or of a claim.
type envRule struct{ variable, header, claim string }

var envRuleSyntax = regexp.MustCompile(`^\s*([A-Za-z_]\w*)\s*=\s*(?:header:\s*([\w-]+)|claim:\s*(\S+))\s*$`)

func parseEnvRules(opts Options) ([]envRule, error) {
	var rules []envRule
	for i, text := range opts.UserEnv {
		match := envRuleSyntax.FindStringSubmatch(text)
		if match == nil { // not quoted: it may be VAR=secret, meant for --env
			return nil, fmt.Errorf("--user-env number %d is not VAR=header:NAME or VAR=claim:NAME", i+1)
		}
		rule := envRule{match[1], match[2], match[3]}
		switch {
		case strings.EqualFold(rule.header, fasthttp.HeaderAuthorization) || strings.EqualFold(rule.header, httpserve.HeaderAPIKey):
			return nil, fmt.Errorf("--user-env %q would pass the bridge's own token to a server; use a header of its own", text)
		case rule.claim != "" && opts.Issuer == "":
			return nil, fmt.Errorf("--user-env %q needs --oauth-issuer", text)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// extractClaim returns a claim's text, or its JSON if it is not a string.
func (r envRule) extractClaim(claims []byte) string {
	if r.claim == "" {
		return ""
	}
	value := findClaim(claims, r.claim)
	if jsonrpc.IsString(value) || jsonrpc.IsNull(value) {
		value = jsonrpc.Text(value)
	}
	return string(value)
}

// addEnv returns the caller with its own credentials.
//
// Their fingerprint becomes part of the identity. So whatever keeps identities
// apart also keeps a child that has one credential from serving a request that
// brought another. A missing value is set empty, so that the child does not inherit the
// operator's.
func (a *Authenticator) addEnv(ctx *fasthttp.RequestCtx, cred *credential) (*httpserve.Principal, error) {
	if len(a.userEnv) == 0 {
		return &cred.Principal, nil
	}
	key := cred.key
	for _, rule := range a.userEnv {
		if rule.header != "" {
			key = combineDigests(key, sha256.Sum256(ctx.Request.Header.Peek(rule.header)))
		}
	}
	if p, ok := a.envCache.Peek(key); ok {
		return p, nil
	}

	p := cred.Principal
	for i, rule := range a.userEnv {
		var value string
		if rule.header != "" {
			value = string(ctx.Request.Header.Peek(rule.header))
		} else if cred.claims != nil {
			value = cred.claims[i]
		}
		if strings.ContainsRune(value, 0) || !utf8.ValidString(value) {
			return nil, a.rejectRequest(ctx, &bearerError{fasthttp.StatusBadRequest, "invalid_request", "the value for " + rule.variable + " is not text"})
		}
		p.Env = append(p.Env, rule.variable+"="+value)
	}
	// Identities are stored, so the hash is salted and slow: a credential may
	// be a password.
	fingerprint, err := pbkdf2.Key(sha256.New, strings.Join(p.Env, "\x00"), []byte("agentbridge user-env "+p.Identity), fingerprintRounds, fingerprintSize)
	if err != nil {
		return nil, a.rejectRequest(ctx, err)
	}
	p.QuotaKey = cred.Identity
	p.Identity += fingerprintPrefix + hex.EncodeToString(fingerprint)
	a.envCache.Add(key, &p)
	return &p, nil
}

const (
	fingerprintPrefix = "#env-"
	fingerprintRounds = 20_000
	fingerprintSize   = 16
)

func combineDigests(a, b digest) digest {
	var both [2 * sha256.Size]byte
	copy(both[:], a[:])
	copy(both[sha256.Size:], b[:])
	return sha256.Sum256(both[:])
}

// Subject returns an identity without the fingerprint of its credentials, as a
// log should name it.
func Subject(identity string) string {
	if at := len(identity) - 2*fingerprintSize - len(fingerprintPrefix); at > 0 && strings.HasPrefix(identity[at:], fingerprintPrefix) {
		return identity[:at]
	}
	return identity
}
