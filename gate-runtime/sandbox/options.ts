import type { Socket } from 'node:net';

import type { Log } from '../../src/core/errors/log.js';
import type { Home } from '../../src/core/storage/home.js';
import type { Workload } from '../workload/workload.js';
import type { ResourceLimits } from './limits.js';
import type { TraceMark } from './trace-marks.js';

export interface Launch {
  readonly workload: Workload;
  /** Absolute paths. */
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  /** What the server's other instances may write. A link planted there is not followed out. */
  readonly othersWrite?: readonly string[];
  /** The declared variables' values. */
  readonly env: Readonly<Record<string, string>>;
  readonly home: Home;
  /** Files that the gate loaded. They are read-only inside. */
  readonly loaded: readonly string[];
  readonly egress: Egress;
  /** `unconfined` applies no paths, endpoints, limits or tracing. */
  readonly sandbox: 'confined' | 'unconfined';
  /** Where an HTTP server will listen. */
  readonly port?: number;
  /** Gives the server a private home. With no folder to store it in, it is thrown away. */
  readonly state?: { readonly folder?: string };
  /** Allows unix sockets even where the kernel can't keep the host's apart from the server's. */
  readonly unixSockets?: boolean;
  readonly limits?: Partial<ResourceLimits>;
  /** Runs the server under strace, and is told of paths outside its code, the system and /tmp. */
  readonly onFile?: (access: FileAccess) => void;
  /** Is handed the way to wait for that trace. After each mark, accesses are told anew. */
  readonly onTrace?: (mark: TraceMark) => void;
  /** Read-only files that exist only in the sandbox. */
  readonly files?: readonly (readonly [path: string, content: string])[];
  readonly log: Log;
}

/** The only network of a sandbox, which hands it each lookup, connection and datagram. */
export interface Egress {
  /** The endpoints that are open at any time. */
  readonly always: readonly string[];
  declares(address: string, port: number): boolean;
  /** Gives the reply to a DNS query. */
  lookup(query: Buffer): Buffer | undefined;
  connection(socket: Socket, to: Destination): void;
  datagram(address: string, port: number): void;
  /** Ends every connection, once the workload is gone. */
  release(): Promise<void>;
}

/** Where the workload aimed. The address is lost if it reset the connection at once. */
export interface Destination {
  readonly address: string | undefined;
  readonly port: number;
  /** For the sandbox's loopback: whether the workload itself has come to listen there. */
  readonly isOwn?: () => boolean;
}

export interface FileAccess {
  readonly path: string;
  readonly mode: 'read' | 'write';
  readonly allowed: boolean;
}
