import { type Static, Type } from '@sinclair/typebox';

import { mapOf } from '../json/shape.js';

const Text = Type.String();

/** What a call sent to inspected endpoints. It names rules, and never a request's own words. */
export const ObservedRequests = Type.Object({
  sent: Type.Array(Type.Object({ endpoint: Text, match: Text, count: Type.Integer() })),
  effects: mapOf(Type.Integer()),
  /** By name. */
  secrets: Type.Array(Text),
  refused: Type.Array(Type.Object({ endpoint: Text, code: Text, reason: Text, verdict: Text })),
});
export type ObservedRequests = Static<typeof ObservedRequests>;

export const ObservedFiles = Type.Object({
  read: Type.Array(Text),
  written: Type.Array(Text),
  undeclared: Type.Array(Type.Object({ path: Text, mode: Text })),
  /** False if other calls ran at the same time, and may have made these accesses. */
  exact: Type.Boolean(),
  /** False if a list was cut short, or the trace could not be read to the call's end. */
  complete: Type.Boolean(),
});
export type ObservedFiles = Static<typeof ObservedFiles>;
