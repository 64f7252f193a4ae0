import { AcleError } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import type { Tracer } from '../../calls/trace.js';
import { Activity } from './activity.js';
import type { Metrics } from './metrics.js';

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

/** Prometheus's and OpenTelemetry's libraries are loaded only if the settings ask for them. */
export async function openTelemetry(
  { metricsListen, otlp, traceSample }: TelemetrySettings,
  log: Log,
): Promise<Telemetry> {
  const isUsable = (share: number): boolean => otlp !== undefined && share >= 0 && share <= 1;
  if (traceSample !== undefined && !isUsable(traceSample)) {
    throw new AcleError('usage', '--trace-sample is a number from 0 to 1, and needs --otlp.');
  }
  const spans =
    otlp === undefined
      ? undefined
      : new (await import('./spans.js')).Spans(otlp, traceSample ?? 1, log);
  const metrics =
    metricsListen === undefined ? undefined : new (await import('./metrics.js')).Metrics();
  return {
    activity: new Activity(metrics && ((happening) => metrics.count(happening))),
    metrics,
    tracer: (server, manifest) => both(spans?.tracer(server, manifest), metrics?.tracer(server)),
    close: async () => spans?.close(),
  };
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
