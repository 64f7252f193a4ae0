import { messageOf, systemCode } from '../../../src/core/errors/errors.js';
import { decide, type EgressRules } from './decide.js';
import { dial, findRoute, type Routing } from './dial.js';
import { Refusal } from './refusal.js';
import type { ConnectionGuard } from './tunnel.js';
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
export function guardConnection(
  endpoint: string,
  isApproved: boolean,
  { windows, routing, resolving, warn }: Shared,
): ConnectionGuard {
  let judged: { rules: EgressRules; isOpen: boolean } | undefined;
  let noted: EgressRules | undefined;
  let report = windows.reporter();
  const note = (): void => {
    if (noted !== windows.rules) windows.contact(endpoint);
    noted = windows.rules;
  };
  note();
  return {
    isOpen: () => {
      if (judged?.rules !== windows.rules) {
        const { kind } = decide(endpoint, windows.rules);
        const isOpen = isApproved || kind === 'declared' || kind === 'observed';
        judged = { rules: windows.rules, isOpen };
      }
      return judged.isOpen;
    },
    moved: (passes) => {
      if (noted !== windows.rules) report = windows.reporter();
      if (passes) note();
    },
    dial: async (signal) => {
      const isDeclared = decide(endpoint, windows.rules).kind === 'declared';
      const route = findRoute(endpoint, isDeclared, routing);
      resolving.add(route);
      return dial(await route.finally(() => resolving.delete(route)), signal);
    },
    failed: (error) => {
      const isBlocked = decide(endpoint, windows.rules).kind === 'blocked';
      if (error instanceof Refusal)
        report(endpoint, error.message, isBlocked ? 'blocked' : undefined);
      warn(`No connection to ${endpoint}: ${systemCode(error) ?? messageOf(error)}.`);
    },
  };
}
