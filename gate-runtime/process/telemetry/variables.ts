import { AcleError } from '../../../src/core/errors/errors.js';

/* OpenTelemetry's standard variables. Its SDK for tracing reads none of these by itself. */

/** An empty variable counts as unset. */
export function otelVariable(name: string): string | undefined {
  return process.env[`OTEL_${name}`]?.trim() || undefined;
}

/** Where spans go, or nothing if they are off. `given` is `--otlp`. */
export function tracesUrl(given: string | undefined): URL | undefined {
  const exporters = otelVariable('TRACES_EXPORTER')?.toLowerCase().split(/ *, */);
  if (otelVariable('SDK_DISABLED')?.toLowerCase() === 'true') return undefined;
  if (exporters?.includes('otlp') === false) return undefined;
  if (given !== undefined) {
    const url = receiverAt(given, '--otlp');
    return url.pathname === '/' ? withSignal(url) : url;
  }
  const whole = otelVariable('EXPORTER_OTLP_TRACES_ENDPOINT');
  if (whole) return receiverAt(whole, 'OTEL_EXPORTER_OTLP_TRACES_ENDPOINT');
  const base = otelVariable('EXPORTER_OTLP_ENDPOINT') ?? (exporters && 'http://localhost:4318');
  return base ? withSignal(receiverAt(base, 'OTEL_EXPORTER_OTLP_ENDPOINT')) : undefined;
}

/** Whether the variables describe a receiver that speaks only gRPC. */
export function wantsGrpc(): boolean {
  const protocol =
    otelVariable('EXPORTER_OTLP_TRACES_PROTOCOL') ?? otelVariable('EXPORTER_OTLP_PROTOCOL');
  return protocol?.toLowerCase() === 'grpc';
}

function withSignal(url: URL): URL {
  url.pathname = `${url.pathname.replace(/\/$/, '')}/v1/traces`;
  return url;
}

function receiverAt(text: string, setting: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol)) return url;
  const advice = 'Write it like http://127.0.0.1:4318.';
  throw new AcleError('usage', `${setting} must be the URL of an OTLP/HTTP receiver. ${advice}`);
}
