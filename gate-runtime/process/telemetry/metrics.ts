import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';

import { VERSION } from '../../../src/core/platform/package.js';
import type { Tracer } from '../../calls/trace.js';
import type { Activity, Happening, WatchedServer } from './activity.js';

const CALL_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600];
const STEP_BUCKETS = [0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10];

/** Gauges that prom-client names like counters. Each is the sum of another that stays. */
const MISNAMED = ['handles', 'requests', 'resources'].map((what) => `nodejs_active_${what}_total`);

/**
 * The gate's Prometheus metrics. Every label's values come from the configuration, a signed
 * manifest or a list in acle's code, so neither a caller nor a workload can add a series.
 */
export class Metrics {
  readonly #registry = new Registry();
  readonly #calls = this.#counter('calls', 'Admitted calls that have ended.', [
    'server',
    'tool',
    'risk',
    'outcome',
  ]);
  readonly #denials = this.#counter('denials', 'Requests denied.', ['server', 'code']);
  readonly #events = this.#counter('events', 'Other audit entries.', [
    'server',
    'event',
    'outcome',
  ]);
  readonly #responses = this.#counter('http_responses', 'Responses to clients.', ['status']);
  readonly #reloads = this.#counter('reloads', 'Reloads of the configuration.', ['outcome']);
  readonly #callSeconds = this.#histogram('call', 'From intent to outcome.', 'tool', CALL_BUCKETS);
  readonly #stepSeconds = this.#histogram('step', 'Each step of a request.', 'step', STEP_BUCKETS);
  readonly #gauges = {
    running: this.#gauge('calls_running', 'Admitted calls that have not ended.'),
    instances: this.#gauge('instances', 'Instances of the workload.'),
    up: this.#gauge('server_up', 'Whether the server answered at its latest launch.'),
    age: this.#gauge('appraisal_age_seconds', "The oldest of the instances' latest appraisals."),
    approvals: this.#gauge('approvals_pending', 'Calls that wait here for a person.'),
    policy: this.#gauge('policy_version', "The provider policy's version."),
  };
  readonly #ready = this.#gauge('ready', 'Whether a readiness check passes.', 'check');

  constructor() {
    collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 50 });
    for (const name of MISNAMED) this.#registry.removeSingleMetric(name);
    this.#gauge('build_info', 'The version of acle.', 'version').set({ version: VERSION }, 1);
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  count({ server, event, tool = '', risk = '', outcome = '', ms = 0 }: Happening): void {
    if (event === 'call') {
      this.#calls.inc({ server, tool, risk, outcome });
      this.#callSeconds.observe({ server, tool }, ms / 1000);
    } else if (event === 'denial') {
      this.#denials.inc({ server, code: outcome });
    } else {
      this.#events.inc({ server, event, outcome });
    }
  }

  responded(status: number): void {
    this.#responses.inc({ status });
  }

  reloaded(taken: boolean): void {
    this.#reloads.inc({ outcome: taken ? 'ok' : 'failed' });
  }

  tracer(server: string): Tracer {
    const observe = (step: string, ms: number): void =>
      this.#stepSeconds.observe({ server, step }, ms / 1000);
    return (_request, { beganAt, authenticatedAt }) => {
      observe('token', authenticatedAt - beganAt);
      let [current, since]: [string | undefined, number] = [undefined, 0];
      const begin = (step?: string): void => {
        const now = performance.now();
        if (current !== undefined) observe(current, now - since);
        [current, since] = [step, now];
      };
      return { begin, carrier: () => undefined, end: () => begin() };
    };
  }

  /** The exposition text. Gauges are read now, so that calls do not pay for them. */
  scrape(
    servers: readonly WatchedServer[],
    activity: Activity,
    readiness: Record<string, boolean>,
  ): Promise<string> {
    const { running, instances, up, age, approvals, policy } = this.#gauges;
    for (const gauge of Object.values(this.#gauges)) gauge.reset();
    const calls = activity.running();
    for (const { name: server, pool, trust, approvals: asked } of servers) {
      const ages = pool.instances().flatMap(({ appraisalAgeMs }) => appraisalAgeMs ?? []);
      running.set({ server }, calls.filter((call) => call.server === server).length);
      instances.set({ server }, pool.instances().length);
      up.set({ server }, +pool.isUp);
      if (ages.length > 0) age.set({ server }, Math.max(...ages) / 1000);
      approvals.set({ server }, asked.waitingHere().length);
      policy.set({ server }, trust.policy().ref.version);
    }
    for (const [check, passes] of Object.entries(readiness)) this.#ready.set({ check }, +passes);
    return this.#registry.metrics();
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    const registers = [this.#registry];
    return new Counter({ name: `acle_${name}_total`, help, labelNames, registers });
  }

  #histogram(name: string, help: string, label: string, buckets: number[]): Histogram {
    const rest = { help, labelNames: ['server', label], buckets, registers: [this.#registry] };
    return new Histogram({ name: `acle_${name}_duration_seconds`, ...rest });
  }

  #gauge(name: string, help: string, label = 'server'): Gauge {
    const registers = [this.#registry];
    return new Gauge({ name: `acle_${name}`, help, labelNames: [label], registers });
  }
}
