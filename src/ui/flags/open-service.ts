import { HostConversation, openFront } from '../../core/host/conversation.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { Home } from '../../core/storage/home.js';
import type { Service } from '../../services/connect.js';
import { terminalLog } from '../output.js';
import { ownGateSettings, ownPrincipal, type Reached, reachGate } from './reach-gate.js';

/* What `acle connect` serves for its flags. */

export interface OpenService extends Service, Pick<Reached, 'regrant' | 'close'> {}

export async function openService(...given: Parameters<typeof reachGate>): Promise<OpenService> {
  const reached = await reachGate(...given);
  const front = openFront(reached.host, 'as-tool-errors', terminalLog);
  return {
    ...reached,
    converse: (channel, revision) => new HostConversation(front, channel, revision),
    manifest: () => reached.host.terms.signed.manifest,
  };
}

/** The same, with the gate started at the first request that needs it. */
export async function openLazily(
  ...[flags, command, reaching]: Parameters<typeof reachGate>
): Promise<OpenService> {
  const home = await Home.open();
  const settings = await ownGateSettings(flags, command, home);
  const { manifest } = settings;
  if (manifest === undefined) return openService(flags, command, reaching);
  const { LazyGate } = await import('../../services/lazy/gate.js');
  const { LazyConversation } = await import('../../services/lazy/conversation.js');
  let service: OpenService | undefined;
  const gate = await LazyGate.open({
    settings: { ...settings, manifest },
    home,
    log: terminalLog,
    principal: () => ownPrincipal(flags, home),
    async start(signed) {
      service = await openService(flags, command, { ...reaching, home, settings, signed });
      return service.converse;
    },
  });
  return {
    converse: (channel, revision) => new LazyConversation(gate, channel, revision),
    manifest: () => service?.manifest() ?? gate.signed.manifest,
    messageBytes: settings.limits?.messageBytes ?? DEFAULT_LIMITS.messageBytes,
    regrant: async (next, relaunch) => {
      await gate.start();
      return (await service?.regrant?.(next, relaunch)) ?? {};
    },
    async close() {
      await gate.close();
      await service?.close();
      if (gate.failure) throw gate.failure;
    },
  };
}
