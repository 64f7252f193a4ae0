import { AcleError } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import type { Tracer } from '../../calls/trace.js';
import { Activity } from './activity.js';
import type { Metrics } from './metrics.js';
import type { Spans } from './spans.js';
import { otelVariable, tracesUrl, wantsGrpc } from './variables.js';

/** All that watches one gate process. */
export interface Telemetry {
  readonly activity: Activity;
  readonly metrics: Metrics | undefined;
  /** Nothing if nobody watches, so that requests then pay nothing. */
  tracer(server: string, manifest: Manifest): Tracer | undefined;
  close(): Promise<void>;
}

interface TelemetrySettings {
  readonly metricsListen?: string | number;
  readonly otlp?: string;
  readonly traceSample?: number;
}

/** Prometheus's and OpenTelemetry's libraries are loaded only if asked for. Only a service has settings. */
export async function openTelemetry(
  settings: TelemetrySettings | undefined,
  log: Log,
): Promise<Telemetry> {
  const { metricsListen } = settings ?? {};
  const spans = settings && (await openSpans(settings, log));
  const metrics =
    metricsListen === undefined ? undefined : new (await import('./metrics.js')).Metrics();
  return {
    activity: new Activity(metrics && ((happening) => metrics.count(happening))),
    metrics,
    tracer: (server, manifest) => both(spans?.tracer(server, manifest), metrics?.tracer(server)),
    close: async () => spans?.close(),
  };
}

async function openSpans(
  { otlp, traceSample: share }: TelemetrySettings,
  log: Log,
): Promise<Spans | undefined> {
  const url = tracesUrl(otlp);
  const hasReceiver =
    (otlp ?? url ?? otelVariable('SDK_DISABLED') ?? otelVariable('TRACES_EXPORTER')) !== undefined;
  if (share !== undefined && !(hasReceiver && share >= 0 && share <= 1)) {
    throw new AcleError('usage', '--trace-sample is a number from 0 to 1, and needs --otlp.');
  }
  if (url === undefined) return undefined;
  if (otlp === undefined && wantsGrpc()) {
    log.warn(
      "No spans are sent: acle speaks OTLP over HTTP, not gRPC. Give the receiver's HTTP URL as --otlp.",
    );
    return undefined;
  }
  return new (await import('./spans.js')).Spans(url, share, log);
}

function both(first: Tracer | undefined, second: Tracer | undefined): Tracer | undefined {
  if (first === undefined || second === undefined) return first ?? second;
  return (request, prelude) => {
    const traces = [first(request, prelude), second(request, prelude)] as const;
    return {
      begin: (step) => traces.forEach((trace) => trace.begin(step)),
      carrier: () => traces[0].carrier() ?? traces[1].carrier(),
      end: (failure) => traces.forEach((trace) => trace.end(failure)),
    };
  };
}
