import * as api from '@opentelemetry/api';
import { setGlobalErrorHandler, W3CTraceContextPropagator } from '@opentelemetry/core';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import * as sdk from '@opentelemetry/sdk-trace';

import { AcleError, messageOf, systemCode } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { metaText } from '../../../src/core/mcp/acle-meta.js';
import type { Request } from '../../../src/core/mcp/message.js';
import { VERSION } from '../../../src/core/platform/package.js';
import type { Prelude, Trace, Tracer } from '../../calls/trace.js';
import { ruleFor } from '../../http/methods.js';

const EXPORT_MS = 3000;
const QUEUED_SPANS = 16_384;
const WARN_EVERY_MS = 60_000;
const propagator = new W3CTraceContextPropagator();

/** OpenTelemetry spans over OTLP/HTTP. A receiver that is slow or away costs spans, never calls. */
export class Spans {
  readonly #provider: sdk.TracerProvider;

  /** `share` is sampled of the traces that begin here. A caller's own choice is followed. */
  constructor(endpoint: string, share: number, log: Log) {
    const exporter = new OTLPTraceExporter({ url: tracesUrl(endpoint), timeoutMillis: EXPORT_MS });
    const own = resourceFromAttributes({ 'service.name': 'acle', 'service.version': VERSION });
    this.#provider = new sdk.TracerProvider({
      resource: own.merge(detectResources({ detectors: [envDetector] })),
      sampler: new sdk.ParentBasedSampler({ root: new sdk.TraceIdRatioBasedSampler(share) }),
      spanProcessors: [
        new sdk.BatchSpanProcessor({
          exporter,
          scheduledDelayMillis: 1000,
          maxQueueSize: QUEUED_SPANS,
        }),
      ],
    });
    let quietUntil = 0;
    setGlobalErrorHandler((error) => {
      if (Date.now() < quietUntil) return;
      quietUntil = Date.now() + WARN_EVERY_MS;
      const why = systemCode(error) ?? messageOf(error);
      log.warn(`Spans are being dropped (${why}). Check the receiver that --otlp names.`);
    });
  }

  tracer(server: string, { tools }: Manifest): Tracer {
    const tracer = this.#provider.getTracer('acle', VERSION);
    return (request, prelude) => {
      // A caller's own words stay out: only a known method and a signed tool are named.
      const method = ruleFor(request.method) ? request.method : '_OTHER';
      const name = request.params?.['name'];
      const tool = typeof name === 'string' && Object.hasOwn(tools, name) ? name : undefined;
      const attributes = {
        'mcp.method.name': method,
        'gen_ai.tool.name': tool,
        'acle.server': server,
      };
      const parent = parentOf(request, prelude);
      const options = { kind: api.SpanKind.SERVER, startTime: prelude.beganAt, attributes };
      const span = tracer.startSpan(tool ? `${method} ${tool}` : method, options, parent);
      return stepsOf(span, tracer, prelude);
    };
  }

  /** Sends what is queued. */
  close(): Promise<void> {
    return this.#provider.shutdown().catch(() => undefined);
  }
}

function stepsOf(whole: api.Span, tracer: api.Tracer, prelude: Prelude): Trace {
  const within = api.trace.setSpan(api.ROOT_CONTEXT, whole);
  const start = (name: string, startTime: number): api.Span | undefined =>
    whole.isRecording() ? tracer.startSpan(`acle.${name}`, { startTime }, within) : undefined;
  start('token', prelude.beganAt)?.end(prelude.authenticatedAt);
  let step: api.Span | undefined;
  return {
    begin(name) {
      const now = performance.now();
      step?.end(now);
      step = start(name, now);
    },
    carrier() {
      const carrier: Record<string, string> = {};
      const context = api.trace.setSpan(api.ROOT_CONTEXT, step ?? whole);
      propagator.inject(context, carrier, api.defaultTextMapSetter);
      return carrier;
    },
    end(failure) {
      const now = performance.now();
      for (const span of [step, whole]) {
        if (failure !== undefined) {
          span?.setStatus({ code: api.SpanStatusCode.ERROR }).setAttribute('error.type', failure);
        }
        span?.end(now);
      }
    },
  };
}

/** MCP carries trace context in `_meta`. A proxy in front may have put it in the headers. */
function parentOf({ params }: Request, headers: Prelude): api.Context {
  const [traceparent, tracestate] = ['traceparent', 'tracestate'].map((k) => metaText(params, k));
  const carrier = traceparent === undefined ? headers : { traceparent, tracestate };
  return propagator.extract(api.ROOT_CONTEXT, carrier, api.defaultTextMapGetter);
}

function tracesUrl(endpoint: string): string {
  const url = URL.canParse(endpoint) ? new URL(endpoint) : undefined;
  if (url === undefined || !/^https?:$/.test(url.protocol)) {
    const advice = 'Write it like http://127.0.0.1:4318.';
    throw new AcleError('usage', `--otlp must be the URL of an OTLP/HTTP receiver. ${advice}`);
  }
  url.pathname = `${url.pathname.replace(/(\/v1\/traces)?\/?$/, '')}/v1/traces`;
  return url.href;
}
