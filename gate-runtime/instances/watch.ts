import type { AcleError } from '../../src/core/errors/errors.js';
import type { Need } from '../../src/core/errors/need.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Answer } from '../../src/core/mcp/message.js';
import type { Drift } from '../guards/discovery.js';
import type { Attempt } from '../guards/egress/journal.js';
import type { Launch } from '../sandbox/options.js';
import type { SandboxView } from '../sandbox/process.js';

/**
 * How `acle wrap` follows one instance, to turn what it is refused into needs. With a watch, a
 * refused endpoint ends nothing. A watch opens nothing either: only a newly signed manifest does.
 */
export interface InstanceWatch extends Pick<Launch, 'onFile' | 'onTrace'> {
  /** `sandbox` is absent for a remote or unconfined server. */
  launched(sandbox: SandboxView | undefined, ended: Promise<AcleError>): void;
  /** An undeclared connection waits for this, and is then judged again. */
  awaitGrant(endpoint: string, isOwn: (() => boolean) | undefined): Promise<void>;
  onAttempt(attempt: Attempt): void;
  onDrift(drift: Drift): void;
  call(args: JsonObject): CallWatch;
}

export interface CallWatch {
  /** Must settle before the server hears of the call. */
  resume(): Promise<void>;
  /** What to tell the caller, if the server was refused something. It may first ask the user. */
  explain(outcome: Answer | AcleError, seen: CallEgress): Promise<Explanation | undefined>;
}

export interface CallEgress {
  readonly contacted: ReadonlySet<string>;
  readonly attempts: readonly Attempt[];
}

export interface Explanation {
  readonly note: string;
  readonly needs: Need[];
}
