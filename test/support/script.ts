import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

import { onTestFinished } from 'vitest';

import type { Settings, TargetSettings } from '../../gate-runtime/process/settings.js';
import { startGate } from '../../gate-runtime/process/start.js';
import { draftFromServer } from '../../src/authoring/draft.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from './cli.js';
import { signedManifest } from './manifests.js';

/* A stand-in server that says whatever a test tells it to, behind a real gate. */

// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Loose = Record<string, any>;

/** One message that the server got, and its ways to react. */
export interface Received extends Loose {
  raw: string;
  /** Which launch got it, from 0. */
  launch: number;
  write(text: string): void;
  send(message: Loose): void;
  reply(result: Loose): void;
  exit(): void;
}

/** A handler returns a result, or nothing if it answers by itself or not at all. */
type Handler = (received: Received) => Loose | undefined | void;

export const said = (text: string) => ({ content: [{ type: 'text', text }] });
export const tool = (name: string, more: Loose = {}) => ({
  name,
  inputSchema: { type: 'object' },
  annotations: { readOnlyHint: name !== 'high' },
  ...more,
});

export class Script {
  tools: Loose[] = [tool('low'), tool('high')];
  received: Received[] = [];
  launches = 0;
  on: Record<string, Handler> = {
    initialize: ({ params: { protocolVersion } }) => ({
      protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: 'scripted', version: '1.0.0' },
    }),
    ping: () => ({}),
    'tools/list': () => ({ tools: this.tools }),
    'tools/call': ({ params }) => said(JSON.stringify(params.arguments ?? null)),
  };

  /** Also speaks the stateless era. */
  stateless() {
    this.on['server/discover'] = () => ({ supportedVersions: ['2026-07-28'], capabilities: {} });
    return this;
  }

  /** Leaves these requests for the test to answer. */
  hold(method = 'tools/call') {
    this.on[method] = () => undefined;
    return this;
  }

  all(method: string | undefined) {
    return this.received.filter((message) => message.method === method);
  }

  /** Waits for the `count`th message with this method. A response has none. */
  async got(method: string | undefined, count = 1) {
    return until(() => this.all(method)[count - 1]);
  }

  take(
    raw: string,
    io: Pick<Received, 'launch' | 'write' | 'exit'>,
    frame = (s: string) => `${s}\n`,
  ) {
    const message = JSON.parse(raw);
    const send = (body: Loose) => io.write(frame(JSON.stringify({ jsonrpc: '2.0', ...body })));
    const reply = (result: Loose) => send({ id: message.id, result });
    const received = { ...message, ...io, raw, send, reply };
    this.received.push(received);
    if (message.id === undefined || message.method === undefined) return;
    const handler = this.on[message.method];
    const result = handler?.(received);
    if (result) reply(result);
    if (!handler) send({ id: message.id, error: { code: -32601, message: 'Method not found' } });
  }

  /** The script as a command on stdio. */
  async launched(): Promise<TargetSettings> {
    const server = createServer({ noDelay: true }, (socket) => {
      const io = {
        launch: this.launches++,
        write: (text: string) => void socket.write(text),
        exit: () => void socket.end(),
      };
      createInterface(socket)
        .on('line', (line) => this.take(line, io))
        .on('error', () => undefined);
      socket.on('error', () => undefined);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const { port } = server.address() as AddressInfo;
    const bridge = join(ROOT, 'test/fixtures/bridge/bridge.sh');
    return { command: [bridge, port], unconfined: true };
  }
}

export async function until<T>(find: () => T | undefined | false): Promise<T> {
  for (let tries = 0; tries < 3000; tries += 1) {
    const found = find();
    if (found !== undefined && found !== false) return found;
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  throw new Error(`This never came true: ${find}`);
}

export const home = await Home.open(scratch());

interface Gating extends Settings {
  /** The default is the script on stdio. */
  target?: TargetSettings;
  edit?: (manifest: Manifest) => void;
  /** The provider's policy, without its heading. */
  rules?: Loose;
  inProcessOnly?: boolean;
}

/** Drafts and signs the script's manifest, and starts a gate for it until the test ends. */
export async function gateFor(
  script: Script,
  { target, edit, rules, inProcessOnly, ...more }: Gating = {},
) {
  const logged: string[] = [];
  const log = {
    info: (s: string) => void logged.push(s),
    warn: (s: string) => void logged.push(s),
  };
  target ??= await script.launched();
  const name = `test/${crypto.randomUUID()}`;
  const drafting = { target, name, server: {}, out: 'manifest.json', home, log };
  const { manifest } = await draftFromServer({ ...drafting, lowestRisk: 'low' });
  edit?.(manifest);
  const { path } = await signedManifest(manifest, home);
  const policy = rules && join(scratch(), 'policy.yaml');
  if (policy) writeFileSync(policy, JSON.stringify({ format: 1, id: 'p', version: 1, ...rules }));
  Object.assign(script, { received: [], launches: 0 });

  const settings = { ...target, manifest: path, policy, ...more };
  const start = async (listen?: string) => {
    const gate = await startGate(
      { ...settings, listen },
      { home, log, trafficLog: log, inProcessOnly },
    );
    onTestFinished(() => gate.close());
    return gate;
  };
  const gate = await start();
  const { url } = gate.servers[0];
  const startAgain = () => start(new URL(gate.origin).host);
  return { ...gate, url, manifest, settings, logged, startAgain };
}
