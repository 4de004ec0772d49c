package app

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
)

// A2AConfig configures the A2A frontend. The zero value has the defaults.
type A2AConfig struct {
	// Options holds the card's fields. Opening sets CardKey and what [Dependencies] has.
	Options mcp2a2a.Options
	// CardKeyFile is a PEM file with the private key that signs the card, or empty.
	CardKeyFile string
}

// Check reads CardKeyFile.
func (c *A2AConfig) Check() error {
	_, err := c.loadCardKey()
	return err
}

func (c *A2AConfig) openFrontend(deps Dependencies, server core.Server, inputTimeout time.Duration) (_ *mcp2a2a.Front, err error) {
	options := c.Options
	options.InputTimeout, options.SoleUser, options.Stats = inputTimeout, !deps.Anonymous, deps.Stats
	if deps.EntryName != "" {
		options.Prefix = "/" + deps.EntryName
	}
	options.CardKey, err = c.loadCardKey()
	if err != nil {
		return nil, err
	}
	return mcp2a2a.NewFront(server, deps.Store, options)
}

// loadCardKey returns nil without a CardKeyFile.
func (c *A2AConfig) loadCardKey() (crypto.Signer, error) {
	if c.CardKeyFile == "" {
		return nil, nil
	}
	key, err := readPrivateKey(c.CardKeyFile)
	if err != nil {
		return nil, UsageErrorf("--card-key: %w", err)
	}
	return key, nil
}

func readPrivateKey(path string) (crypto.Signer, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		var key crypto.PrivateKey
		switch block.Type {
		case "PRIVATE KEY":
			key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
		case "EC PRIVATE KEY":
			key, err = x509.ParseECPrivateKey(block.Bytes)
		case "RSA PRIVATE KEY":
			key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
		}
		if signer, ok := key.(crypto.Signer); ok && err == nil {
			return signer, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%s has no unencrypted EC, Ed25519 or RSA private key as PEM", path), err)
}
