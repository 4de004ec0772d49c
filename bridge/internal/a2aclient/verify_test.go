package a2aclient

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"

	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func generateKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bridgetest.Must(t, err)
	return key
}

func signCard(t *testing.T, key crypto.Signer, card string) string {
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: key, KeyID: "k"})
	bridgetest.Must(t, err)
	signature, err := signer.Sign(t.Context(), []byte(card))
	bridgetest.Must(t, err)
	text, _ := json.Marshal(signature)
	return card[:len(card)-1] + `,"signatures":[` + string(text) + `]}`
}

func TestParseKeys(t *testing.T) {
	key := generateKey(t)
	der, _ := x509.MarshalPKIXPublicKey(key.Public())
	jwk, _ := jose.JSONWebKey{Key: key.Public()}.MarshalJSON()
	for _, file := range []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), string(jwk), "\uFEFF{\"keys\":[\r\n" + string(jwk) + "]}"} {
		if keys, err := ParseKeys([]byte(file)); err != nil || !key.PublicKey.Equal(keys[0]) {
			t.Errorf("%s: got %v, %v", file, keys, err)
		}
	}
	private, _ := jose.JSONWebKey{Key: key}.MarshalJSON()
	for _, file := range []string{"", "{}", `{"keys":[]}`, string(private)} {
		if _, err := ParseKeys([]byte(file)); err == nil {
			t.Errorf("%s: got no error", file)
		}
	}
}

func TestVerifyCard(t *testing.T) {
	trusted := generateKey(t)
	readCard := func(card string) error {
		return newClient(t, Options{URL: a2atest.NewAgent(t, card, nil).URL, TrustedKeys: []crypto.PublicKey{trusted.Public()}}).Err()
	}
	const card = `{"description":"",` + a2atest.OneSkill + `}`
	signed := signCard(t, trusted, card)
	for _, valid := range []string{
		signed, "\uFEFF" + signed, `{"capabilities":{"extensions":[]},` + signed[1:], `{"description":"",` + signCard(t, trusted, `{`+a2atest.OneSkill+`}`)[1:],
	} {
		bridgetest.Must(t, readCard(valid))
	}
	for _, invalid := range []string{card, signCard(t, generateKey(t), card), strings.Replace(signed, "Work", "Play", 1), `{"name":"First",` + signed[1:]} {
		expectText(t, fmt.Sprint(readCard(invalid)), "--verify-card")
	}
}

func TestExpiredCertificate(t *testing.T) {
	key := generateKey(t)
	parseCertificate := func(notAfter time.Time) ([]crypto.PublicKey, error) {
		template := &x509.Certificate{NotAfter: notAfter}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		bridgetest.Must(t, err)
		return ParseKeys(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	keys, err := parseCertificate(time.Now().Add(time.Hour))
	bridgetest.Must(t, err)
	card := []byte(signCard(t, key, `{`+a2atest.OneSkill+`}`))
	_, err = verifyCard(card, keys)
	bridgetest.Must(t, err)
	keys[0].(*x509.Certificate).NotAfter = time.Now().Add(-time.Second)
	if _, err := verifyCard(card, keys); err == nil {
		t.Error("a certificate that expired after the start still verifies a card")
	}
	_, err = parseCertificate(time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC))
	expectText(t, fmt.Sprint(err), "expired on 2020-01-02")
}
