import type { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';

import type { JsonObject } from '../../src/core/json/json.js';
import type { Confinement } from '../../src/core/policy/boundary.js';
import type { CallFiles } from './call-files.js';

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
  /** Whether it is refused even unix sockets of its own. */
  readonly lacksSockets?: boolean;
  /** Connects to the port that an HTTP server was told to listen on. */
  connect(): Promise<Socket>;
  /** Closes stdin, then sends TERM, then KILL, to every process of the workload. */
  stop(): Promise<void>;
  /** Ends every process of the workload at once. */
  kill(): void;
}
