import { afterEach, expect, test, vi } from 'vitest';

import { openTelemetry } from '../../../gate-runtime/process/telemetry/telemetry.js';
import { loopback } from '../../support/loopback.js';

const SAMPLED = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
afterEach(() => vi.unstubAllEnvs());

/** Traces one request. `@` in a value is the receiver. */
async function traced(variables: object, settings: object = {}, traceparent?: string) {
  const receiver = await loopback(() => [200]);
  const filled = (given: object) => JSON.parse(JSON.stringify(given).replaceAll('@', receiver.url));
  for (const [name, value] of Object.entries<string>(filled(variables))) vi.stubEnv(name, value);
  const warned: string[] = [];
  const log = { info: () => undefined, warn: (text: string) => void warned.push(text) };
  const telemetry = await openTelemetry(filled(settings), log);
  const prelude = { beganAt: performance.now(), authenticatedAt: performance.now(), traceparent };
  telemetry
    .tracer('fx', { tools: {} } as never)?.({ method: 'ping' } as never, prelude)
    .end();
  await telemetry.close();
  return { ...receiver, paths: receiver.requests.map(({ url }) => url.pathname), warned };
}

const base = { OTEL_EXPORTER_OTLP_ENDPOINT: '@' };
const ratio = { ...base, OTEL_TRACES_SAMPLER: 'traceidratio' };

test.each<[object, object, string[]]>([
  [{}, {}, []],
  [{}, { otlp: '@' }, ['/v1/traces']],
  [{}, { otlp: '@/api/spans' }, ['/api/spans']],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '@/otlp/' }, {}, ['/otlp/v1/traces']],
  [{ ...base, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: '@' }, {}, ['/']],
  [{ OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: '@/a' }, { otlp: '@/b' }, ['/b']],
  [{ OTEL_SDK_DISABLED: 'TRUE' }, { otlp: '@', traceSample: 1 }, []],
  [{ OTEL_SDK_DISABLED: 'false' }, { otlp: '@' }, ['/v1/traces']],
  [{ OTEL_TRACES_EXPORTER: 'none' }, { otlp: '@', traceSample: 1 }, []],
  [{ ...base, OTEL_TRACES_SAMPLER: 'always_off' }, {}, []],
  [{ ...base, OTEL_TRACES_SAMPLER: 'always_off' }, { traceSample: 1 }, ['/v1/traces']],
  [{ ...ratio, OTEL_TRACES_SAMPLER_ARG: '0' }, {}, []],
  [{ ...ratio, OTEL_TRACES_SAMPLER_ARG: '1' }, {}, ['/v1/traces']],
])('%j with %j sends spans to %j', async (variables, settings, paths) => {
  expect(await traced(variables, settings)).toMatchObject({ paths, warned: [] });
});

test.each([
  ['parentbased_always_off', 1],
  ['always_off', 0],
])("under %s, a caller's sampled trace gives %i exports", async (OTEL_TRACES_SAMPLER, count) => {
  expect((await traced({ ...base, OTEL_TRACES_SAMPLER }, {}, SAMPLED)).paths).toHaveLength(count);
});

test.each([
  [{ ...base, OTEL_TRACES_SAMPLER: 'xray' }, /not supported/, 1],
  [{ ...ratio, OTEL_TRACES_SAMPLER_ARG: 'half' }, /not a number/, 1],
  [{ ...base, OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' }, /not gRPC/, 0],
])('%j warns', async (variables, words, count) => {
  const { warned, paths } = await traced(variables);
  expect([warned, paths.length]).toEqual([[expect.stringMatching(words)], count]);
});

test('headers, the service name and the proxy come from their variables', async () => {
  const { requests } = await traced({
    OTEL_EXPORTER_OTLP_ENDPOINT: 'http://collector.test:4318',
    OTEL_EXPORTER_OTLP_HEADERS: 'x-team=blue',
    OTEL_SERVICE_NAME: 'front-gate',
    ...{ http_proxy: '@', no_proxy: '', NO_PROXY: '' },
  });
  expect(requests).toMatchObject([
    {
      url: { host: 'collector.test:4318' },
      headers: { 'x-team': 'blue' },
      body: expect.stringContaining('front-gate'),
    },
  ]);
});
