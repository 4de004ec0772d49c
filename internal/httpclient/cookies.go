package httpclient

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// Cookies past these limits are ignored. RFC 6265, section 6.1, asks for no more.
const (
	maxCookieOrigins    = 8
	maxCookiesPerOrigin = 50
	maxCookieBytes      = 4096
)

// originJar returns a cookie only to the origin that set it. A plain jar would
// also send it to the host's other ports and, with Domain, to other hosts.
type originJar struct {
	mu      sync.Mutex
	origins []*originCookies
}

type originCookies struct {
	origin *url.URL
	jar    *cookiejar.Jar
	keys   map[cookieKey]struct{} // of every cookie that jar may hold
}

type cookieKey struct{ name, domain, path string }

func (j *originJar) findOrigin(u *url.URL) *originCookies {
	i := slices.IndexFunc(j.origins, func(o *originCookies) bool { return netguard.SameOrigin(o.origin, u) })
	if i < 0 {
		return nil
	}
	return j.origins[i]
}

// Cookies implements [http.CookieJar].
func (j *originJar) Cookies(u *url.URL) []*http.Cookie {
	j.mu.Lock()
	defer j.mu.Unlock()
	if o := j.findOrigin(u); o != nil {
		return o.jar.Cookies(u)
	}
	return nil
}

// SetCookies implements [http.CookieJar].
func (j *originJar) SetCookies(u *url.URL, cookies []*http.Cookie) {
	j.mu.Lock()
	defer j.mu.Unlock()
	o := j.findOrigin(u)
	if o == nil {
		if len(j.origins) == maxCookieOrigins {
			return
		}
		jar, _ := cookiejar.New(nil) // it never fails
		o = &originCookies{origin: u, jar: jar, keys: map[cookieKey]struct{}{}}
		j.origins = append(j.origins, o)
	}
	for _, cookie := range cookies {
		key := cookieKey{cookie.Name, cookie.Domain, cookie.Path}
		_, known := o.keys[key]
		if (known || len(o.keys) < maxCookiesPerOrigin) && len(cookie.Raw) <= maxCookieBytes {
			o.keys[key] = struct{}{}
			o.jar.SetCookies(u, []*http.Cookie{cookie})
		}
	}
}
