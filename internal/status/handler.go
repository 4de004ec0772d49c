package status

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// Path is where the report is served.
const Path = "/status"

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string

	// page is static: its script fetches the JSON.
	page = strings.NewReplacer("/*style*/", pageStyle, "/*script*/", pageScript).Replace(pageTemplate)
	// contentSecurityPolicy allows the page's own style and script, and requests to the bridge.
	contentSecurityPolicy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
		formatHashSource(pageStyle), formatHashSource(pageScript))
)

func formatHashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Protocol lets a request without a credential reach [Serve], since a browser can
// send a bearer token only from the page's script.
func Protocol() httpserve.Protocol {
	return httpserve.Protocol{IsPublicPath: func(path []byte) bool { return string(path) == Path }}
}

// Serve responds with the page if the request accepts HTML, and else with the
// report as JSON. Only the operator gets a report.
func Serve(ctx *fasthttp.RequestCtx, buildReport func() Report) error {
	if !ctx.IsGet() && !ctx.IsHead() {
		return httpserve.MethodNotAllowed(ctx, "GET, HEAD")
	}
	header, acceptsHTML := &ctx.Response.Header, bytes.Contains(ctx.Request.Header.Peek(fasthttp.HeaderAccept), []byte("text/html"))
	if httpserve.PrincipalOf(ctx).IsAnonymous() {
		header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
		if !acceptsHTML {
			return httpserve.Errorf(fasthttp.StatusUnauthorized, nil, "%s needs the bridge's only token, or a credential with the scope admin", Path)
		}
		ctx.SetStatusCode(fasthttp.StatusUnauthorized)
	} else if err := httpserve.AuthorizeOperator(ctx); err != nil {
		return err
	}
	header.Set(fasthttp.HeaderCacheControl, "no-store")
	header.Set(fasthttp.HeaderXContentTypeOptions, "nosniff")
	if acceptsHTML {
		header.Set(fasthttp.HeaderContentSecurityPolicy, contentSecurityPolicy)
		ctx.SetContentType("text/html; charset=utf-8")
		ctx.SetBodyString(page)
		return nil
	}
	ctx.SetContentType("application/json")
	return json.MarshalWrite(ctx, buildReport(), jsontext.AllowInvalidUTF8(true))
}
