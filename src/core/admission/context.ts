import type { Appraisal } from '../attestation/appraisal.js';
import type { Principal, TokenAuthority } from '../identity/access-token.js';
import type { KeySet } from '../identity/jws.js';
import type { VerifiedProof } from '../identity/proof.js';
import type { JsonObject } from '../json/json.js';
import type { Ledger } from '../ledger/ledger.js';
import type { VerifiedManifest } from '../manifest/load.js';
import type { ToolSchemas } from '../manifest/tool-schemas.js';
import type { Clock } from '../platform/clock.js';
import type { Boundary } from '../policy/boundary.js';
import type { Call } from '../policy/conditions.js';
import type { Policy } from '../policy/load.js';
import type { ServerFolders } from '../policy/path-bound.js';

/** What the gate trusts. It comes in apart from what a caller presents. */
export interface Trust {
  /** The gate's URL, then its other spellings on this machine. */
  readonly urls: readonly [string, ...string[]];
  readonly authority: TokenAuthority;
  readonly issuerKeys: KeySet;
  readonly signed: VerifiedManifest;
  readonly schemas: ToolSchemas;
  readonly policy: () => Policy;
  readonly ledger: Ledger;
  /** Loaded when it is first asked for, which is only if the policy `usesFlows`. */
  readonly flows: () => Promise<CallFlows>;
  readonly clock: Clock;
  readonly proofWindowMs: number;
}

/** The provider's `flows`, and the marks of the agents that call. */
export interface CallFlows {
  /** The rule by which a call needs a yes, if it does. @throws `data_flow_violation` */
  question(call: Call, boundary: Boundary): Promise<string | undefined>;
  /** Notes a yes, for one such call. */
  approve(call: Call): void;
  /** Marks the agent. @throws `data_flow_violation`, or `lease_required` if a yes is missing */
  admit(call: Call, boundary: Boundary): Promise<void>;
}

/** What an HTTP request presents, before its body is read. */
export interface Credentials {
  readonly method: string;
  readonly authorization: string | undefined;
  readonly proof: string | undefined;
}

/** Is told when each step of a request begins, for spans and metrics. It decides nothing. */
export interface Steps {
  begin(step: string): void;
}

/** What a request's body presents. */
export interface Presented {
  readonly body: Uint8Array;
  readonly lease: string | undefined;
  readonly arrivedAt: number;
  /** Set by the gate, and by nothing in the request, when it acts as the Host of a plain client. */
  readonly host?: 'gate' | undefined;
}

export interface ToolCall extends Presented {
  readonly tool: string;
  readonly arguments: JsonObject;
  /** The digest of the manifest that the caller goes by, if it says. */
  readonly manifest?: string;
}

/** One launch of the workload, as admission sees it. */
export interface Serving {
  readonly id: string;
  /** Undefined for a remote server. */
  readonly folders?: ServerFolders;
  /** It is alive, and is still the process that was launched. */
  isUnchanged(): boolean;
  appraisal(maxAgeMs: number, arrivedAt: number): Promise<Appraisal>;
  /** The signed definition that the live tool equals. @throws `tool_drifted` or `tool_undeclared` */
  definitionOf(tool: string): Promise<JsonObject>;
  /** @throws `arguments_invalid` if they hold what stood in for one of its credentials */
  checkUnredacted(args: JsonObject): void;
}

/** The instances that may serve this caller. */
export interface Instances<I extends Serving> {
  /** It never launches one: a lease that names a dead instance is void. */
  leased(id: string): I | undefined;
  obtain(tool: string): Promise<I>;
}

/** Whoever presented a valid access token. */
export interface Caller {
  readonly principal: Principal;
  readonly token: string;
  readonly credentials: Credentials;
  /** Present if the token is bound to a key, whose proof was then checked and used up already. */
  readonly proof: VerifiedProof | undefined;
}
