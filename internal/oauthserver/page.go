package oauthserver

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style": func() template.CSS { return template.CSS(pageStyle) },
	}).Parse(pageSource))
	styleHash = sha256.Sum256([]byte(pageStyle))
	// There is no form-action: browsers apply it to the client's own redirects too.
	pagePolicy = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) + "'"
)

// pageData fills page.html. With no RedirectHost it shows only Problem.
type pageData struct {
	ClientName, DocumentHost string
	RedirectHost             string
	IsLoopback               bool
	Resource                 string
	Problem                  string
}

func writeConsentPage(req *fasthttp.RequestCtx, status int, a *authorization, problem string) error {
	return writePage(req, status, pageData{
		ClientName: a.client.Name, DocumentHost: a.client.documentHost, Resource: a.resource, Problem: problem,
		RedirectHost: a.redirectURL.Host, IsLoopback: netguard.IsLoopback(a.redirectURL.Hostname()),
	})
}

func writeErrorPage(req *fasthttp.RequestCtx, e *protocolError) error {
	status := e.status
	if status == http.StatusUnauthorized { // that is for the token endpoint
		status = http.StatusBadRequest
	}
	return writePage(req, status, pageData{Problem: string(e.body.ErrorType) + ": " + e.body.Description})
}

func writePage(req *fasthttp.RequestCtx, status int, data pageData) error {
	h := &req.Response.Header
	h.Set(fasthttp.HeaderContentSecurityPolicy, pagePolicy)
	h.Set(fasthttp.HeaderXFrameOptions, "DENY")
	h.Set(fasthttp.HeaderXContentTypeOptions, "nosniff")
	h.Set(fasthttp.HeaderReferrerPolicy, "same-origin") // under no-referrer the form's Origin would be null
	req.SetStatusCode(status)
	req.SetContentType("text/html; charset=utf-8")
	return pageTemplate.Execute(req, data)
}
