import type { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';

import type { JsonObject } from '../../src/core/json/json.js';
import type { Confinement } from '../../src/core/policy/boundary.js';
import type { CallFiles } from './call-files.js';
import type { Layout } from './mounts.js';

/** What a sandbox was built with, and its loopback ports. */
export interface SandboxView {
  readonly layout: Layout;
  /** Whether it is refused even unix sockets of its own. */
  readonly lacksSockets: boolean;
  /** The ports on which the server listens, but for those that it has connected to itself. */
  listening(): number[];
  /** Lets this machine reach the server on these loopback ports, and on no others. */
  expose(ports: readonly number[]): Promise<void>;
}

/** A launched server and everything it started. It never outlives the gate's process. */
export interface WorkloadProcess {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly confinement: Confinement;
  /** Settles when the server has ended, with words such as "exited with status 1". */
  readonly ended: Promise<string>;
  /** Whether this is still the process that was launched. Cheap enough for every call. */
  isUnchanged(): boolean;
  /** Looks after the files of a call with these arguments. An unconfined server has none. */
  readonly filesOf?: (args: JsonObject) => CallFiles;
  /** An unconfined server has none. */
  readonly view?: SandboxView;
  /** Connects to the port that an HTTP server was told to listen on. */
  connect(): Promise<Socket>;
  /** Closes stdin, then sends TERM, then KILL, to every process of the workload. */
  stop(): Promise<void>;
  /** Ends every process of the workload at once. */
  kill(): void;
}
