package httpserve

import (
	"errors"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"
)

const livenessPath, readinessPath = "/healthz", "/readyz"

// healthReport is the body of /healthz and /readyz.
type healthReport struct {
	Status          string            `json:"status"` // ok, degraded or unavailable
	Cause           string            `json:"cause,omitempty"`
	ComponentErrors map[string]string `json:"broken,omitempty"`
}

// serveHealth responds to a probe. Probes carry no credentials, so anyone gets
// the status; causes need authentication.
func (s *Server) serveHealth(ctx *fasthttp.RequestCtx) error {
	report := s.checkHealth()
	if s.opts.Auth != nil && report.Status != "ok" {
		if _, err := s.opts.Auth.Authenticate(ctx); err != nil {
			ctx.Response.Reset()
			report = healthReport{Status: report.Status}
		}
	}
	if string(ctx.Path()) == readinessPath && report.Status == "unavailable" {
		ctx.SetStatusCode(fasthttp.StatusServiceUnavailable)
	}
	ctx.SetContentType("application/json")
	ctx.Response.Header.Set(fasthttp.HeaderCacheControl, "no-store")
	return json.NewEncoder(ctx).Encode(report)
}

func (s *Server) checkHealth() healthReport {
	report := healthReport{Status: "ok", ComponentErrors: map[string]string{}}
	if s.opts.ComponentErrors != nil {
		for name, cause := range s.opts.ComponentErrors() {
			report.Status, report.ComponentErrors[name] = "degraded", cause.Error()
		}
	}
	if err := s.checkReadiness(); err != nil {
		report.Status, report.Cause = "unavailable", err.Error()
	}
	return report
}

func (s *Server) checkReadiness() error {
	switch {
	case s.draining.Load():
		return errors.New("shutting down")
	case s.opts.Ready != nil:
		return s.opts.Ready()
	}
	return nil
}
