import type { JsonObject } from '../json/json.js';

/** What a person is asked when Host policy demands approval. */
export interface Confirmation {
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly endpoints: readonly string[];
  readonly effects: Readonly<Record<string, number>>;
  readonly rule: string;
  /** Set if the yes to a flow's question may hold for all of this server. */
  readonly mayExtend?: boolean;
}

/** `server` is a yes that is so extended. */
export type Said = boolean | 'server';

/** Undefined if the person can't be asked this way. */
export type Confirm = (question: Confirmation) => Promise<Said | undefined>;
