import { messageOf, systemCode } from '../../../src/core/errors/errors.js';
import { decide, type Terms } from './decide.js';
import { dial, findRoute, type Routing } from './dial.js';
import { Refusal } from './refusal.js';
import type { Warden } from './tunnel.js';
import type { Windows } from './windows.js';

/** What the connections of one instance share. */
interface Shared {
  readonly windows: Windows;
  readonly routing: Routing;
  /** The names being resolved, each of which may yet turn out to be a violation. */
  readonly resolving: Set<Promise<unknown>>;
  readonly warn: (message: string) => void;
}

/** Follows one connection that was let in, while calls open and close its endpoint. */
export function wardenOf(
  endpoint: string,
  isApproved: boolean,
  { windows, routing, resolving, warn }: Shared,
): Warden {
  let judged: { terms: Terms; isOpen: boolean } | undefined;
  let noted: Terms | undefined;
  let report = windows.reporter();
  const note = (): void => {
    if (noted !== windows.terms) windows.contact(endpoint);
    noted = windows.terms;
  };
  note();
  return {
    isOpen: () => {
      if (judged?.terms !== windows.terms) {
        const { kind } = decide(endpoint, windows.terms);
        const isOpen = isApproved || kind === 'declared' || kind === 'observed';
        judged = { terms: windows.terms, isOpen };
      }
      return judged.isOpen;
    },
    moved: (passes) => {
      if (noted !== windows.terms) report = windows.reporter();
      if (passes) note();
    },
    dial: async (signal) => {
      const isDeclared = decide(endpoint, windows.terms).kind === 'declared';
      const route = findRoute(endpoint, isDeclared, routing);
      resolving.add(route);
      return dial(await route.finally(() => resolving.delete(route)), signal);
    },
    failed: (error) => {
      const isBlocked = decide(endpoint, windows.terms).kind === 'blocked';
      if (error instanceof Refusal)
        report(endpoint, error.message, isBlocked ? 'blocked' : undefined);
      warn(`No connection to ${endpoint}: ${systemCode(error) ?? messageOf(error)}.`);
    },
  };
}
