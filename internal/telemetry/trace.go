package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The W3C headers, which MCP reserves as keys of _meta too.
const traceparent, tracestate, baggage = "traceparent", "tracestate", "baggage"

type tracing struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// startTracing returns nil unless the environment asks for traces over OTLP.
// Such variables are often set for a whole cluster, so a kind of export that we
// lack is no reason to fail.
func startTracing(ctx context.Context, opts Options) (*tracing, error) {
	otlp := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporter := strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER")); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && otlp("ENDPOINT") == "":
		return nil, nil
	case exporter != "" && !strings.Contains(exporter, "otlp"), strings.EqualFold(otlp("PROTOCOL"), "grpc"):
		opts.Logger.Warn("traces are off: they need OTEL_TRACES_EXPORTER=otlp and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
		return nil, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { opts.Logger.Warn("cannot export traces", "error", err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("export traces as OTEL_* asks: %w", err)
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "agentbridge"), attribute.String("service.version", opts.Version)),
		resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // the attributes that could be read still serve
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return &tracing{provider, provider.Tracer("github.com/agentbridge/agentbridge")}, nil
}

func (t *tracing) flushAndStop(ctx context.Context) {
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}

// startSpan starts o's span under the one in the request's _meta, and returns the
// request with the new span in its _meta. Names and attributes follow OpenTelemetry's
// semantic conventions for MCP.
func (t *tracing) startSpan(o *observer, request *core.Message, b *core.Builder) *core.Message {
	name := o.method.name
	attributes := []attribute.KeyValue{attribute.String("mcp.method.name", name), attribute.String("bridge.server", o.server.name)}
	if o.isToolCall() {
		tool := strings.ToValidUTF8(string(o.tool), "") // or the exporter would drop the whole batch
		name += " " + tool
		attributes = append(attributes, attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.name", tool))
	}
	var w3c propagation.TraceContext
	ctx := w3c.Extract(context.Background(), propagation.MapCarrier{
		traceparent: string(jsonrpc.Text(jsonrpc.Get(request.Meta, traceparent))),
		tracestate:  string(jsonrpc.Text(jsonrpc.Get(request.Meta, tracestate))),
	})
	ctx, o.span = t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attributes...))
	injected := propagation.MapCarrier{}
	w3c.Inject(ctx, injected)
	return withMeta(b, request, jsonrpc.Member{Key: traceparent, Value: jsonrpc.String(injected[traceparent])})
}

// endSpan leaves out an error's message, which may quote the arguments.
func endSpan(span trace.Span, result outcome, code []byte) {
	span.SetAttributes(attribute.String("bridge.outcome", outcomeNames[result]))
	if result.isFailure() {
		kind := outcomeNames[result]
		if _, err := strconv.Atoi(string(code)); err == nil {
			kind = string(code)
			span.SetAttributes(attribute.String("rpc.response.status_code", kind))
		}
		span.SetAttributes(attribute.String("error.type", kind))
		span.SetStatus(codes.Error, "")
	}
	span.End()
}

// withMeta sets members of a request's _meta, unless that would replace
// something that is not an object.
func withMeta(b *core.Builder, request *core.Message, set ...jsonrpc.Member) *core.Message {
	if request.Params != nil && !jsonrpc.IsObject(request.Params) || request.Meta != nil && !jsonrpc.IsObject(request.Meta) {
		return request
	}
	return b.With(request, jsonrpc.Member{Key: "_meta", Value: jsonrpc.AppendObject(nil, request.Meta, set...)})
}

var mcpPath = regexp.MustCompile(`/(mcp|sse)/?$`)

// copyTraceHeaders copies the trace context of an MCP request from its HTTP headers
// to its _meta, unless that has one. The A2A frontend does so for its own calls.
func copyTraceHeaders(ctx *fasthttp.RequestCtx) {
	header := &ctx.Request.Header
	if len(header.Peek(traceparent)) == 0 || !mcpPath.Match(ctx.Path()) {
		return
	}
	var request core.Message
	if request.Parse(ctx.PostBody()) != nil || request.Kind != jsonrpc.Request || jsonrpc.Get(request.Meta, traceparent) != nil {
		return
	}
	var set []jsonrpc.Member
	for _, key := range []string{traceparent, tracestate, baggage} {
		if value := header.Peek(key); len(value) > 0 && jsonrpc.Get(request.Meta, key) == nil {
			set = append(set, jsonrpc.Member{Key: key, Value: jsonrpc.String(value)})
		}
	}
	ctx.Request.SetBodyRaw(withMeta(new(core.Builder), &request, set...).Raw)
}
