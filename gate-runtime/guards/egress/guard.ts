import { isIP, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

import { LRUCache } from 'lru-cache';

import { messageOf, systemCode } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { nextTurn } from '../../../src/core/platform/turn.js';
import type { GuardMode } from '../../../src/core/policy/boundary.js';
import { printable } from '../../../src/core/text/text.js';
import { joinEndpoint } from '../../sandbox/address.js';
import type { Destination, Egress } from '../../sandbox/options.js';
import { decide, type EgressRules, mentions, patternsOf } from './decide.js';
import { dial, findRoute, type Routing } from './dial.js';
import { type Attempt, LOCAL_SERVICE, Suspicions } from './journal.js';
import { Refusal, turnAway } from './refusal.js';
import { answerAsProxy, proxyAt } from './server-proxies.js';
import { StubDns } from './stub-dns.js';
import { type ConnectionGuard, Tunnel } from './tunnel.js';
import { type Standing, Windows } from './windows.js';

/** The gate's descriptors are shared by all instances, so one may not use them up. */
const CONNECTION_LIMIT = 512;
/** More than the kernel queues, since the event loop accepts one connection a turn. */
const DRAIN_TURNS = 600;
const RESOLVE_WAIT_MS = 2000;

export interface EgressOptions extends Standing {
  readonly routing: Routing;
  /** Holds an undeclared connection until answered. True lets it through as `observed`. */
  ask?(endpoint: string): Promise<boolean>;
  /** Holds an undeclared connection, which goes on if `setEndpoints` has opened it by then. */
  awaitGrant?(endpoint: string, isOwn: Destination['isOwn']): Promise<void>;
  readonly log: Log;
}

export interface EgressWindow {
  /** `exact` is whether no other window overlapped this one. `truncated`: a list was cut short. */
  close(): Promise<{ contacted: string[]; attempts: Attempt[]; exact: boolean; truncated?: true }>;
}

/** The only network of one instance. The sandbox hands it each lookup, connection and datagram. */
export class EgressGuard implements Egress {
  /** Takes the connections whose requests must be read. All others are tunnels. */
  inspector:
    { takes(socket: Socket, endpoint: string, guard: ConnectionGuard): boolean } | undefined;

  readonly #windows: Windows;
  readonly #dns = new StubDns();
  readonly #suspicions = new Suspicions();
  readonly #connections = new Map<Socket, Tunnel | undefined>();
  readonly #askedProxies = new WeakMap<Socket, URL>();
  readonly #resolving = new Set<Promise<unknown>>();
  readonly #answers = new LRUCache<string, Promise<boolean>>({ max: 1024 });
  readonly #reached = new LRUCache<string, true>({ max: 1024 });
  readonly #logged = new Set<string>();
  #events = 0;

  constructor(private readonly options: EgressOptions) {
    this.#windows = new Windows(options);
  }

  /** The endpoints that are open at any time. */
  get always(): readonly string[] {
    return this.options.always;
  }

  /** Changes the mode between calls. */
  setMode(mode: GuardMode): void {
    this.#windows.setMode(mode);
  }

  /** Takes the endpoints of a new manifest. */
  setEndpoints(always: readonly string[], blocked: readonly string[]): void {
    this.#windows.setEndpoints(always, blocked);
  }

  declares(address: string, port: number): boolean {
    return decide(joinEndpoint(address, port), this.#windows.rules).kind === 'declared';
  }

  /**
   * Opens a call's endpoints until the window is closed.
   * @param declared the manifest's own entries, if a policy or lease narrowed them to `endpoints`.
   * Naming a private or blocked host under `*:443` then opens no more than `*:443` does.
   */
  open(endpoints: readonly string[], mode: GuardMode, declared = endpoints): EgressWindow {
    const call = this.#windows.begin({ declared, endpoints }, mode);
    for (const tunnel of this.#connections.values()) tunnel?.thaw();
    return {
      close: async () => {
        await this.#drain();
        if (this.#suspicions.pending.size > 0) this.#suspicions.settleAll();
        this.#windows.end(call);
        const contacted = [...call.contacted].sort();
        const truncated = call.complete ? undefined : true;
        return { contacted, attempts: call.attempts.list(), exact: call.exact, truncated };
      },
    };
  }

  /** Answers a DNS query. An undeclared name is reported by its connection, if one follows. */
  lookup(query: Buffer): Buffer | undefined {
    this.#events += 1;
    const report = this.#windows.reporter();
    const answer = this.#dns.answer(query);
    if (answer === undefined) report('127.0.0.1:53', 'a malformed DNS query');
    const name = answer?.name;
    if (name !== undefined && !mentions(this.#windows.rules, name) && !this.#reached.has(name)) {
      this.#suspicions.raise(name, () => report(name, 'a lookup of an undeclared name'));
    }
    return answer?.reply;
  }

  /** UDP is never carried. */
  datagram(address: string, port: number): void {
    const endpoint = joinEndpoint(this.#arrive(address), port);
    const { kind } = decide(endpoint, this.#windows.rules);
    // Browsers try QUIC to a site that is open to them, and fall back on TCP.
    if (kind === 'declared' && port === 443) return;
    this.#windows.reporter()(endpoint, 'UDP', kind === 'blocked' ? kind : undefined);
  }

  connection(socket: Socket, { address, port, isOwn }: Destination): void {
    socket.on('error', () => undefined);
    const host = this.#arrive(address ?? 'unknown.invalid');
    const report = this.#windows.reporter();
    if (address === undefined) {
      socket.destroy();
      const mayBeHonest = patternsOf(this.#windows.rules).some(
        (it) => splitEndpoint(it).port === port,
      );
      if (!mayBeHonest) report(joinEndpoint(host, port), 'a connection reset at once');
      return;
    }
    const proxy = proxyAt(this.options.routing, host, port);
    if (proxy === undefined) this.#judge(socket, host, port, isOwn);
    else if (!this.#hold(socket)) socket.resetAndDestroy();
    else {
      answerAsProxy(socket, (destination) => {
        this.#events += 1;
        if (destination) this.#askedProxies.set(socket, proxy);
        this.#judge(socket, destination?.host ?? host, destination?.port ?? port, undefined);
      });
    }
  }

  #judge(socket: Socket, host: string, port: number, isOwn: Destination['isOwn']): void {
    const report = this.#windows.reporter();
    const { rules } = this.#windows;
    const { kind, endpoint } = decide(joinEndpoint(host, port), rules);
    const reportUndeclared = (): void => {
      if (rules.observing) report(endpoint, LOCAL_SERVICE, 'observed');
      else report(endpoint, 'not declared');
    };
    const refuse = (): void => {
      if (this.#connections.has(socket) || this.#hold(socket)) turnAway(socket);
      else socket.resetAndDestroy();
      if (kind === 'blocked') report(endpoint, 'on the blocked list', kind);
      else if (isOwn === undefined) reportUndeclared();
      else {
        this.#suspicions.raise(endpoint, () => {
          if (!isOwn()) reportUndeclared();
        });
      }
    };
    const waiting = kind === 'undeclared' && this.options.awaitGrant?.(endpoint, isOwn);
    if (waiting && this.#hold(socket)) {
      const resume = (): void => {
        const now = decide(endpoint, this.#windows.rules);
        if (now.kind === 'declared') this.#carry(socket, now.endpoint, false);
        else refuse();
      };
      waiting.then(resume, resume);
    } else if (kind === 'blocked' || (kind === 'undeclared' && !this.options.ask)) refuse();
    else if (!this.#hold(socket)) socket.resetAndDestroy();
    else if (kind === 'declared' || !this.options.ask) this.#carry(socket, endpoint, false);
    else
      void this.#ask(endpoint).then((yes) =>
        yes ? this.#carry(socket, endpoint, true) : refuse(),
      );
  }

  /** Ends every connection, once the workload is gone. */
  async release(): Promise<void> {
    await this.#drain();
    this.#suspicions.settleAll();
    for (const socket of this.#connections.keys()) socket.destroy();
  }

  #arrive(address: string): string {
    this.#events += 1;
    const host = this.#dns.hostAt(address);
    this.#suspicions.drop(host);
    return host;
  }

  #hold(socket: Socket): boolean {
    if (this.#connections.size >= CONNECTION_LIMIT) {
      this.#warnOnce(`The server has ${CONNECTION_LIMIT} connections open, so more are refused.`);
      return false;
    }
    this.#connections.set(socket, undefined);
    socket.once('close', () => this.#connections.delete(socket));
    return true;
  }

  #ask(endpoint: string): Promise<boolean> {
    const asking = async (): Promise<boolean> => (await this.options.ask?.(endpoint)) === true;
    const answer = this.#answers.get(endpoint) ?? asking().catch(() => false);
    this.#answers.set(endpoint, answer);
    return answer;
  }

  #carry(socket: Socket, endpoint: string, isApproved: boolean): void {
    if (socket.destroyed) return;
    const { host } = splitEndpoint(endpoint);
    if (isIP(host) === 0) this.#reached.set(host, true);
    const guard = guardConnection(endpoint, isApproved, {
      windows: this.#windows,
      routing: { ...this.options.routing, asked: this.#askedProxies.get(socket) },
      resolving: this.#resolving,
      warn: (message) => this.#warnOnce(message),
      ask: 'ask' in this.options ? () => this.#ask(endpoint) : undefined,
    });
    if (this.inspector?.takes(socket, endpoint, guard)) return;
    this.#connections.set(socket, new Tunnel(socket, endpoint, guard));
  }

  /**
   * Whatever the server did before it answered is already queued in the kernel, so it has all been
   * seen once a whole turn of the event loop brings nothing new.
   */
  async #drain(): Promise<void> {
    await nextTurn();
    for (let turn = 0, seen = -1; seen !== this.#events && turn < DRAIN_TURNS; turn += 1) {
      seen = this.#events;
      await nextTurn();
    }
    if (this.#resolving.size === 0) return;
    const patience = sleep(RESOLVE_WAIT_MS, undefined, { ref: false });
    await Promise.race([Promise.allSettled(this.#resolving), patience]);
    await nextTurn();
  }

  #warnOnce(message: string): void {
    if (this.#logged.has(message) || this.#logged.size >= 100) return;
    this.#logged.add(message);
    this.options.log.warn(printable(message));
  }
}

/** What the connections of one instance share. */
interface Shared {
  readonly windows: Windows;
  readonly routing: Routing;
  /** The names being resolved, each of which may yet turn out to be a violation. */
  readonly resolving: Set<Promise<unknown>>;
  readonly warn: (message: string) => void;
  readonly ask: (() => Promise<boolean>) | undefined;
}

/** Follows one connection that was let in, while calls open and close its endpoint. */
function guardConnection(
  endpoint: string,
  isApproved: boolean,
  { windows, routing, resolving, warn, ask }: Shared,
): ConnectionGuard {
  let judged: { rules: EgressRules; isOpen: boolean } | undefined;
  let noted: EgressRules | undefined;
  let report = windows.reporter('misuse');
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
    askToOpen:
      ask &&
      (async () => {
        isApproved = decide(endpoint, windows.rules).kind === 'undeclared' && (await ask());
        judged = undefined;
      }),
    moved: (passes) => {
      if (noted !== windows.rules) report = windows.reporter('misuse');
      if (passes) note();
    },
    dial: async (signal) => {
      const isDeclared = decide(endpoint, windows.rules).kind === 'declared';
      const route = findRoute(endpoint, isDeclared, routing);
      resolving.add(route);
      // A name that leads somewhere private lacks a grant, and misuses nothing.
      const reportRoute = windows.reporter();
      route.catch(() => (report = reportRoute));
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
