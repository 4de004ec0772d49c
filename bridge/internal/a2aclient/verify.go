package a2aclient

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"
	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// These limit the work that a forged card can cause.
const (
	maxSignatures = 8
	maxCardDepth  = 100
)

var byteOrderMark = []byte("\uFEFF")

// ParseKeys reads public keys for [Options.TrustedKeys] from a JWK, a JWK set, or
// PEM blocks of public keys and unexpired certificates.
func ParseKeys(data []byte) (keys []crypto.PublicKey, err error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, byteOrderMark))
	if bytes.HasPrefix(data, []byte("{")) {
		keys, err = parseJWKs(data)
	} else {
		keys, err = parsePEM(data)
	}
	if err == nil && len(keys) == 0 {
		err = errors.New("no public key found: it must be PEM, a JWK or a JWK set")
	}
	return keys, err
}

func parseJWKs(data []byte) (keys []crypto.PublicKey, err error) {
	data, err = jsonrpc.Validate(bytes.Clone(data))
	if err != nil {
		return nil, err
	}
	texts := [][]byte{data}
	if set := jsonrpc.Get(data, "keys"); set != nil {
		texts = slices.Collect(jsonrpc.Elements(set))
	}
	for _, text := range texts {
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(text); err != nil {
			return nil, err
		}
		if !key.IsPublic() {
			return nil, errors.New("found a private or shared key: give the public key only")
		}
		keys = append(keys, key.Key)
	}
	return keys, nil
}

func parsePEM(data []byte) (keys []crypto.PublicKey, err error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		var key crypto.PublicKey
		switch block.Type {
		case "PUBLIC KEY":
			key, err = x509.ParsePKIXPublicKey(block.Bytes)
		case "RSA PUBLIC KEY":
			key, err = x509.ParsePKCS1PublicKey(block.Bytes)
		case "CERTIFICATE":
			key, err = x509.ParseCertificate(block.Bytes)
			if err == nil {
				_, err = extractValidKey(key)
			}
		default:
			err = fmt.Errorf("found a %s: give the public key only", block.Type)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// extractValidKey returns a trusted key, or the one in a certificate. It rejects one
// that has expired, as A2A 1.0 requires (section 8.4.3).
func extractValidKey(trusted crypto.PublicKey) (crypto.PublicKey, error) {
	certificate, ok := trusted.(*x509.Certificate)
	if !ok {
		return trusted, nil
	}
	if time.Now().After(certificate.NotAfter) {
		return nil, fmt.Errorf("the certificate of %q expired on %s", certificate.Subject, certificate.NotAfter.Format(time.DateOnly))
	}
	return certificate.PublicKey, nil
}

// verifyCard returns the card as one of the keys signed it, so that nothing
// unsigned is used. With no keys it returns the card as it is.
//
// Signers differ in which empty members they leave out: none (the Go SDK), those
// that are not required (A2A 1.0, section 8.4.1), or all (the JavaScript SDK).
func verifyCard(card []byte, keys []crypto.PublicKey) ([]byte, error) {
	if len(keys) == 0 {
		return card, nil
	}
	card, err := jsonrpc.Validate(bytes.TrimPrefix(card, byteOrderMark))
	if err == nil {
		err = checkUnambiguous(card, maxCardDepth)
	}
	if err != nil {
		return nil, err
	}
	var signatures []sdk.AgentCardSignature
	if json.Unmarshal(jsonrpc.Get(card, "signatures"), &signatures) != nil || len(signatures) == 0 {
		return nil, errors.New("the card is not signed (--verify-card)")
	}
	for _, form := range [][]byte{card, omitEmpty(card, requiredMembers), omitEmpty(card, nil)} {
		for _, key := range keys {
			trusted := a2acrypto.KeyResolverFunc(func(context.Context, string) (crypto.PublicKey, error) { return extractValidKey(key) })
			verifier := a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: trusted})
			for i := range min(len(signatures), maxSignatures) {
				if verifier.Verify(context.Background(), form, &signatures[i]) == nil {
					return form, nil
				}
			}
		}
	}
	return nil, errors.New("the card was altered, or is not signed by a trusted key that is still valid (--verify-card)")
}

// checkUnambiguous rejects a repeated key, of which a signature covers only one.
func checkUnambiguous(value []byte, depth int) error {
	if depth == 0 {
		return fmt.Errorf("the card is nested more than %d deep", maxCardDepth)
	}
	children := slices.Collect(jsonrpc.Elements(value))
	seen := map[string]bool{}
	for key, child := range jsonrpc.Members(value) {
		name := string(jsonrpc.Text(key))
		if seen[name] {
			return fmt.Errorf("the card has %.60q twice in one object (--verify-card)", name)
		}
		seen[name], children = true, append(children, child)
	}
	for _, child := range children {
		if err := checkUnambiguous(child, depth-1); err != nil {
			return err
		}
	}
	return nil
}

// requiredMembers stay as they are in the specification's canonical form. So do
// an extension's params, whose members have no defaults.
var requiredMembers = []string{"description", "version", "skills", "tags", "defaultInputModes", "defaultOutputModes", "params"}

// omitEmpty returns value without its empty members and elements, except for
// members with the keys to keep.
func omitEmpty(value []byte, keep []string) []byte {
	if !jsonrpc.IsObject(value) && !jsonrpc.IsArray(value) {
		return value
	}
	isEmpty := func(v []byte) bool { return slices.Contains([]string{`""`, "[]", "{}", "null"}, string(v)) }
	var items [][]byte
	for key, child := range jsonrpc.Members(value) {
		name := string(jsonrpc.Text(key))
		kept := slices.Contains(keep, name)
		if !kept || name != "params" {
			child = omitEmpty(child, keep)
		}
		if kept || !isEmpty(child) && (name != "required" || string(child) != "false") {
			items = append(items, slices.Concat(key, []byte(":"), child))
		}
	}
	for child := range jsonrpc.Elements(value) {
		child = omitEmpty(child, keep)
		if !isEmpty(child) {
			items = append(items, child)
		}
	}
	return slices.Concat(value[:1], bytes.Join(items, []byte(",")), value[len(value)-1:])
}
