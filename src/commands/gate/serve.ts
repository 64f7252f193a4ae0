import { setFlagsFromString } from 'node:v8';

import { Flags, type Interfaces } from '@oclif/core';

import type { Settings } from '../../../gate-runtime/process/settings.js';
import { type RunningGate, startGate } from '../../../gate-runtime/process/start.js';
import { AcleError } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import { Lane } from '../../core/platform/lane.js';
import { useWorkers } from '../../core/platform/workers.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { listFlag, valueFlag } from '../../ui/flags/define.js';
import { gateFlags, loadedFiles, settingsIn } from '../../ui/flags/gate.js';
import { jsonLog, print, terminalLog, withProgress } from '../../ui/output.js';
import { stopSignal } from '../../ui/signals.js';

export default class Serve extends AcleCommand {
  static override summary = 'Serve an MCP server through a gate, over Streamable HTTP.';
  static override description =
    'It prints its URL when it is ready. SIGHUP reads the configuration, manifests, policies and ' +
    'certificate again. Ctrl-C and SIGTERM let the calls in flight end, and stop it.';
  static override usage = 'gate serve (--manifest F -- COMMAND... | --config acle.yaml)';
  static override examples = [
    '<%= config.bin %> gate serve --manifest files.json --listen 127.0.0.1:8080 -- mcp-server-filesystem /notes',
    '<%= config.bin %> gate serve --manifest docs.json --url https://docs.example.com/mcp',
    '<%= config.bin %> gate serve --config acle.yaml --metrics-listen 9464 --log-format json',
  ];
  static override flags = {
    listen: valueFlag('HOST:PORT', 'Where to listen. Default: any loopback port.'),
    'tls-cert': valueFlag('PEM', 'Serve HTTPS with this certificate.'),
    'tls-key': valueFlag('PEM', "That certificate's key."),
    'allow-origin': listFlag('ORIGIN', 'Let a web page at this origin call the gate.'),
    'peer-listen': valueFlag(
      'HOST:PORT',
      "Where a fleet's replicas reach this one. Default: beside --listen.",
    ),
    'metrics-listen': valueFlag('HOST:PORT', 'Serve Prometheus metrics here.'),
    otlp: valueFlag('URL', 'Send spans to this OTLP/HTTP receiver.'),
    'trace-sample': valueFlag('0..1', 'The share of new traces to keep. Default: 1.'),
    'log-format': Flags.option({
      description: 'The form of the log on stderr. Default: text.',
      options: ['text', 'json'] as const,
    })(),
    'plain-clients': Flags.boolean({
      description: 'Act as the Host for callers who bring only a token.',
    }),
    combined: Flags.boolean({
      description: "Also serve all of the configuration's servers at /mcp.",
    }),
    'no-policy': Flags.boolean({
      description: 'Start a server with no policy although it ran under one. Needed once.',
      exclusive: ['policy'],
    }),
    ...gateFlags,
  };

  async run(): Promise<void> {
    // V8 would let the heap reach four times what is in use before it collects, for little gain.
    setFlagsFromString('--heap-growing-percent=30');
    const script = new URL('../../../gate-runtime/process/worker.js', import.meta.url);
    useWorkers({ quick: new Lane(script), slow: new Lane(script) });
    const { flags } = await this.parse(Serve);
    const read = (): Promise<Settings> => settingsIn(flags, this.serverCommand, ownSettings(flags));
    const settings = await read();
    const log = settings.logFormat === 'json' ? jsonLog : terminalLog;
    const [home, loaded] = [await Home.open(), loadedFiles(flags)];
    const service = { isService: true, acceptsNoPolicy: flags['no-policy'] };
    const starting = startGate(settings, { home, log, trafficLog: log, loaded, ...service });
    const reload = ({ lifecycle }: RunningGate): Promise<void> => lifecycle.reload(read);
    process.on('SIGHUP', () => void starting.then(reload, () => undefined));
    const gate = await withProgress('Measuring the server', () => starting);
    try {
      await this.#serve(gate, log);
    } finally {
      await gate.close();
    }
  }

  async #serve(gate: RunningGate, log: Log): Promise<void> {
    const { servers, origin, lifecycle, adminUrl: admin, metricsUrl: metrics } = gate;
    const caveats = [...new Set(servers.flatMap((served) => served.caveats))];
    caveats.forEach((caveat) => log.warn(caveat));
    await lifecycle.warm();
    const stopped = stopSignal();
    const routes = servers.map(({ route }) => route);
    const urls = [...(gate.isCombined ? ['/mcp'] : []), ...routes].map((route) => origin + route);
    if (metrics) log.info(`Metrics are at ${metrics}.`);
    this.report({ url: urls[0], urls, admin, metrics, caveats }, () => print(urls.join('\n')));
    await stopped;
    await lifecycle.drain();
  }
}

function ownSettings(flags: Interfaces.InferredFlags<typeof Serve.flags>): Settings {
  const { listen, otlp, 'tls-cert': cert, 'tls-key': key, 'trace-sample': sample } = flags;
  if ((cert === undefined) !== (key === undefined)) {
    throw new AcleError('usage', 'Give both --tls-cert and --tls-key, or neither.');
  }
  return {
    listen,
    tls: cert === undefined || key === undefined ? undefined : { cert, key },
    allowOrigins: flags['allow-origin'],
    plainClients: flags['plain-clients'],
    combined: flags.combined,
    peerListen: flags['peer-listen'],
    metricsListen: flags['metrics-listen'],
    otlp,
    traceSample: sample === undefined ? undefined : Number(sample.trim() || NaN),
    logFormat: flags['log-format'],
  };
}
