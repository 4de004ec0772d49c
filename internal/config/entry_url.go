package config

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
)

func (e *Entry) readURL(keys *entryKeys, x *expander) (err error) {
	e.SSE = keys.transportType != nil && Fold(keys.transportType.text) == "sse"
	e.URL, err = x.expand(keys.url)
	if err != nil {
		return err
	}
	e.URL = strings.TrimSpace(e.URL)
	if u, err := url.Parse(e.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return keys.url.errorf("an http:// or https:// URL is needed here")
	}
	e.Header = http.Header{}
	headers, err := keys.headers.members()
	if err != nil {
		return err
	}
	for _, header := range headers {
		value, err := x.expand(header)
		if err == nil {
			err = e.setHeader(header, header.key, value)
		}
		if err != nil {
			return err
		}
	}
	return e.readEnvHeaders(keys, x)
}

// readEnvHeaders reads Codex's keys whose values are the names of variables.
func (e *Entry) readEnvHeaders(keys *entryKeys, x *expander) error {
	headers, err := keys.envHeaders.members()
	if err != nil {
		return err
	}
	for _, header := range headers {
		name, err := header.scalar()
		if err != nil {
			return err
		}
		if value := x.lookupOptional(header, name); strings.TrimSpace(value) != "" {
			if err := e.setHeader(header, header.key, value); err != nil {
				return err
			}
		}
	}
	name, err := keys.tokenVar.scalar()
	if name == "" {
		return err
	}
	token, _ := x.file.lookupEnv(name)
	if token == "" {
		return keys.tokenVar.errorf("the variable that it names is unset or empty")
	}
	return e.setHeader(keys.tokenVar, "Authorization", "Bearer "+token)
}

// setHeader reports an invalid name or value at n.
func (e *Entry) setHeader(n *node, name, value string) error {
	value = strings.TrimSpace(value)
	if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return n.errorf("the name or the value has a character that a header cannot hold")
	}
	e.Header.Set(name, value)
	return nil
}
