import type { Agent } from 'node:http';

import * as api from '@opentelemetry/api';
import { setGlobalErrorHandler, W3CTraceContextPropagator } from '@opentelemetry/core';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import * as sdk from '@opentelemetry/sdk-trace';

import { messageOf, systemCode } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import { plainReason, tlsAdvice } from '../../../src/core/http/failure.js';
import { proxyFor } from '../../../src/core/http/proxy.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { metaText } from '../../../src/core/mcp/acle-meta.js';
import type { Request } from '../../../src/core/mcp/message.js';
import { VERSION } from '../../../src/core/platform/package.js';
import { quote } from '../../../src/core/text/text.js';
import type { Prelude, Trace, Tracer } from '../../calls/trace.js';
import { ruleFor } from '../../http/methods.js';
import { otelVariable } from './variables.js';

const EXPORT_MS = 3000;
const QUEUED_SPANS = 16_384;
const WARN_EVERY_MS = 60_000;
const propagator = new W3CTraceContextPropagator();

/** OpenTelemetry spans over OTLP/HTTP. A receiver that is slow or away costs spans, never calls. */
export class Spans {
  readonly #provider: sdk.TracerProvider;

  /** `share` is sampled of the traces that begin here. A caller's own choice is followed. */
  constructor(url: URL, share: number | undefined, log: Log) {
    // It reads the variables for headers, compression and certificates itself.
    const exporter = new OTLPTraceExporter({
      url: url.href,
      timeoutMillis:
        (wholeNumber('EXPORTER_OTLP_TRACES_TIMEOUT') ?? wholeNumber('EXPORTER_OTLP_TIMEOUT')) ||
        EXPORT_MS,
      httpAgentOptions: agentFor(url),
    });
    const own = resourceFromAttributes({ 'service.name': 'acle', 'service.version': VERSION });
    this.#provider = new sdk.TracerProvider({
      resource: own.merge(detectResources({ detectors: [envDetector] })),
      sampler: samplerFor(share, log),
      spanLimits: {
        attributeValueLengthLimit:
          wholeNumber('SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT') ??
          wholeNumber('ATTRIBUTE_VALUE_LENGTH_LIMIT'),
        attributeCountLimit:
          wholeNumber('SPAN_ATTRIBUTE_COUNT_LIMIT') ?? wholeNumber('ATTRIBUTE_COUNT_LIMIT'),
      },
      spanProcessors: [
        new sdk.BatchSpanProcessor({
          exporter,
          scheduledDelayMillis: wholeNumber('BSP_SCHEDULE_DELAY') ?? 1000,
          exportTimeoutMillis: wholeNumber('BSP_EXPORT_TIMEOUT') || undefined,
          maxExportBatchSize: wholeNumber('BSP_MAX_EXPORT_BATCH_SIZE') || undefined,
          maxQueueSize: wholeNumber('BSP_MAX_QUEUE_SIZE') || QUEUED_SPANS,
        }),
      ],
    });
    let quietUntil = 0;
    setGlobalErrorHandler((error) => {
      if (Date.now() < quietUntil) return;
      quietUntil = Date.now() + WARN_EVERY_MS;
      const why = systemCode(error) ?? messageOf(error);
      const advice =
        tlsAdvice(plainReason(messageOf(error)), 'OTEL_EXPORTER_OTLP_CERTIFICATE') ??
        'Check the receiver that --otlp or OTEL_EXPORTER_OTLP_ENDPOINT names.';
      log.warn(`Spans are being dropped (${why}). ${advice}`);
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

/** `--trace-sample` wins over `OTEL_TRACES_SAMPLER`. As the standard says, a bad value only warns. */
function samplerFor(share: number | undefined, log: Log): sdk.Sampler {
  const name = otelVariable('TRACES_SAMPLER')?.toLowerCase() ?? 'parentbased_always_on';
  const [, byParent, kind] =
    /^(parentbased_)?(always_on|always_off|traceidratio)$/.exec(name) ?? [];
  let ratio = share ?? (kind === 'always_off' ? 0 : 1);
  if (share === undefined && kind === undefined) {
    log.warn(`OTEL_TRACES_SAMPLER ${quote(name)} is not supported, and is ignored.`);
  } else if (share === undefined && kind === 'traceidratio') {
    const given = Number(otelVariable('TRACES_SAMPLER_ARG') ?? 1);
    if (given >= 0 && given <= 1) ratio = given;
    else log.warn('OTEL_TRACES_SAMPLER_ARG is not a number from 0 to 1, and is ignored.');
  }
  const root = new sdk.TraceIdRatioBasedSampler(ratio);
  const isAlone = share === undefined && kind !== undefined && byParent === undefined;
  return isAlone ? root : new sdk.ParentBasedSampler({ root });
}

function wholeNumber(name: string): number | undefined {
  const text = otelVariable(name) ?? '';
  return /^\d{1,9}$/.test(text) ? Number(text) : undefined;
}

/** The exporter speaks through Node's own client, which knows no proxy. */
function agentFor(url: URL): (() => Promise<Agent>) | undefined {
  const proxy = proxyFor(url);
  if (proxy === undefined) return undefined;
  return async () =>
    url.protocol === 'https:'
      ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, { keepAlive: true })
      : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, { keepAlive: true });
}
