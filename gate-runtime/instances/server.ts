import type { AcleError } from '../../src/core/errors/errors.js';
import type { Host } from '../../src/core/host/host.js';
import type { KeySet } from '../../src/core/identity/jws.js';
import type { ProxyVariables } from '../../src/core/http/proxy.js';
import type { ClientCredentials } from '../../src/core/mcp/http/client.js';
import type { InputSchemas } from '../../src/core/mcp/http/headers.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { Confinement } from '../../src/core/policy/boundary.js';
import type { EgressGuard, EgressOptions } from '../guards/egress/guard.js';
import type { Inspector, InspectorOptions } from '../guards/inspect/inspector.js';
import type { Launch } from '../sandbox/options.js';
import type { WorkloadProcess } from '../sandbox/process.js';
import type { Peer, PeerEvents } from '../upstream/peer.js';
import type { OutputOptions } from '../upstream/server-output.js';

/** A server that the gate launches. With `port` it speaks HTTP at `path`, and otherwise stdio. */
export interface LaunchedSource extends Pick<
  Launch,
  'workload' | 'env' | 'home' | 'loaded' | 'sandbox' | 'port' | 'onFile' | 'onTrace'
> {
  readonly kind: 'launched';
  readonly path: string;
}

export interface RemoteSource {
  readonly kind: 'remote';
  readonly url: URL;
  readonly credentials: ClientCredentials;
  readonly proxies?: ProxyVariables;
  /** Gives a Host for the server if it is an acle gate. */
  readonly gate?: { openHost(messageBytes?: number): Promise<Host | undefined> };
}

export type Source = LaunchedSource | RemoteSource;

export interface LaunchOptions
  extends
    Pick<Launch, 'reads' | 'writes' | 'othersWrite' | 'state' | 'unixSockets' | 'log'>,
    OutputOptions {
  readonly egress: EgressOptions;
  /** Set if the requests of a confined server are to be read. */
  readonly inspection?: InspectorOptions;
  readonly inputSchemas: InputSchemas;
  readonly limits: Limits;
  readonly events: PeerEvents;
}

/** One launch of a server, or one link to a remote one. */
export interface RunningServer {
  readonly peer: Peer;
  readonly confinement: Confinement;
  /** A remote server has none. */
  readonly egress?: EgressGuard;
  readonly inspector?: Inspector;
  /** If the server is another gate, the keys that sign its receipts. */
  readonly gateKeys?: KeySet;
  readonly filesOf?: WorkloadProcess['filesOf'];
  readonly view?: WorkloadProcess['view'];
  isUnchanged(): boolean;
  /** An error for a server that misbehaved as `what` says, with what it last printed. */
  failure(what: string): AcleError;
  /** Fails open requests with `reason`, and lets the server exit or kills it. */
  end(reason: AcleError, how: 'stop' | 'kill'): Promise<void>;
}

export function isConfined(source: Source): source is LaunchedSource {
  return source.kind === 'launched' && source.sandbox === 'confined';
}
