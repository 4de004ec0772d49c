package mcp2a2a

import (
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"
	"github.com/goccy/go-json"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// cardCache holds encoded cards by the digest of their content, so that a card is
// signed once, and keeps its date while it does not change.
type cardCache struct {
	signer *a2acrypto.Signer // nil if there is no key
	cards  *lru.Cache[[sha256.Size]byte, *encodedCard]
}

type encodedCard struct {
	body    []byte
	etag    string
	created time.Time
}

func newCardCache(key crypto.Signer) (*cardCache, error) {
	c := new(cardCache)
	c.cards, _ = lru.New[[sha256.Size]byte, *encodedCard](64) // the size is valid
	if key == nil {
		return c, nil
	}
	thumbprint, err := (&jose.JSONWebKey{Key: key.Public()}).Thumbprint(crypto.SHA256)
	if err == nil {
		c.signer, err = a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: key, KeyID: base64.RawURLEncoding.EncodeToString(thumbprint)})
	}
	if err != nil {
		return nil, fmt.Errorf("the key cannot sign a card: %w", err)
	}
	return c, nil
}

func (c *cardCache) encodeCard(ctx context.Context, card *a2a.Card) (*encodedCard, error) {
	body, err := json.MarshalWithOption(card, json.DisableHTMLEscape())
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(body)
	if cached, ok := c.cards.Get(digest); ok {
		return cached, nil
	}
	if c.signer != nil {
		body, err = c.addSignatures(ctx, body)
		if err != nil {
			return nil, fmt.Errorf("sign the card: %w", err)
		}
	}
	encoded := &encodedCard{body, fmt.Sprintf(`"%.16x"`, sha256.Sum256(body)), time.Now()}
	c.cards.Add(digest, encoded)
	return encoded, nil
}

// addSignatures adds a signature for each way in which verifiers read a card:
//
//   - The specification (1.0.1, section 8.4.1) takes the members that 1.0 defines,
//     without the optional ones that have their default value. We write none such.
//   - The Go SDK takes the card as it is served.
//   - The JavaScript SDK takes the members of 1.0, without every empty value, even
//     within a tool's schema.
func (c *cardCache) addSignatures(ctx context.Context, body []byte) ([]byte, error) {
	var signatures [][]byte
	v1Card := removeLegacyMembers(body)
	for _, payload := range [][]byte{v1Card, body, removeEmptyValues(v1Card)} {
		signature, err := c.signer.Sign(ctx, payload)
		if err != nil {
			return nil, err
		}
		signatures = append(signatures, jsonrpc.Object(
			jsonrpc.NewMember("protected", jsonrpc.String(signature.Protected)), jsonrpc.NewMember("signature", jsonrpc.String(signature.Signature))))
	}
	return jsonrpc.AppendObject(nil, body, jsonrpc.NewMember("signatures", jsonrpc.Array(signatures))), nil
}

// removeLegacyMembers returns a card without the members that are there for 0.3.
func removeLegacyMembers(card []byte) []byte {
	member := jsonrpc.NewMember
	var schemes []jsonrpc.Member
	for name, scheme := range jsonrpc.Members(jsonrpc.Get(card, "securitySchemes")) {
		for key, value := range jsonrpc.Members(scheme) {
			if jsonrpc.IsObject(value) { // the members of 0.3 are strings
				schemes = append(schemes, member(string(jsonrpc.Text(name)), jsonrpc.Object(member(string(jsonrpc.Text(key)), value))))
			}
		}
	}
	return jsonrpc.AppendObject(nil, card, member("securitySchemes", nilIfEmpty(jsonrpc.Object(schemes...))), member("security", nil),
		member("url", nil), member("protocolVersion", nil), member("preferredTransport", nil), member("supportsAuthenticatedExtendedCard", nil))
}

// removeEmptyValues returns a value without whatever in it is null or empty, or nil.
func removeEmptyValues(value []byte) []byte {
	switch {
	case jsonrpc.IsObject(value):
		var kept []jsonrpc.Member
		for key, inner := range jsonrpc.Members(value) {
			kept = append(kept, jsonrpc.NewMember(string(jsonrpc.Text(key)), removeEmptyValues(inner)))
		}
		value = jsonrpc.Object(kept...)
	case jsonrpc.IsArray(value):
		var kept [][]byte
		for inner := range jsonrpc.Elements(value) {
			inner = removeEmptyValues(inner)
			if inner != nil {
				kept = append(kept, inner)
			}
		}
		value = jsonrpc.Array(kept)
	}
	return nilIfEmpty(value)
}

func nilIfEmpty(value []byte) []byte {
	switch string(value) {
	case "{}", "[]", `""`, "null":
		return nil
	}
	return value
}
