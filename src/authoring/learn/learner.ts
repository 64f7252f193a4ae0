import { isDeepStrictEqual } from 'node:util';

import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import type { Greeting } from '../../../gate-runtime/instances/handshake.js';
import type { Asker } from '../../../gate-runtime/upstream/peer.js';
import type { OtherMethod, Permit } from '../../core/admission/permit.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { type JsonObject, objectOf, own } from '../../core/json/json.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import type { Answer } from '../../core/mcp/message.js';
import { Mutex } from '../../core/platform/mutex.js';
import { isWithin } from '../../core/platform/paths.js';
import { printable, quote, suggest } from '../../core/text/text.js';
import { declarable, isConnection } from './attempts.js';
import type { Consent } from './consent.js';
import { type PathNeed, pathNeeds, pathsIn } from './paths.js';
import type { Proposal } from './proposal.js';
import { type Audience, LearnRun, type LearnTarget, type Mounts } from './run.js';

/** Each launch shows only the first files that are missing. */
const MAX_LAUNCHES = 10;

/**
 * Makes calls on a sandboxed server, and adds what each needed to a proposal. Calls run one at a
 * time, each with only the files that its tool has so far, so that whatever is seen has one owner.
 */
export class Learner {
  #run: LearnRun | undefined;
  #tool: string | undefined;
  readonly #mutex = new Mutex();

  /** A lookup of one of these hosts says nothing that its connection has not. */
  readonly #dialled = new Set<string>();

  constructor(
    private readonly proposal: Proposal,
    private readonly consent: Consent,
    private readonly target: LearnTarget,
    private readonly audience: Audience,
  ) {}

  get running(): LearnRun | undefined {
    return this.#run?.isAlive ? this.#run : undefined;
  }

  start(): Promise<Greeting> {
    return this.#mutex.run(async () => (await this.#launch(undefined)).greeting);
  }

  /** What is not a call runs on the server's own permissions. */
  async request(
    method: OtherMethod,
    params: JsonObject | undefined,
    asker: Asker,
  ): Promise<Answer> {
    const run = await this.#mutex.run(async () => this.running ?? this.#runFor(undefined));
    return run.peer.request(method, params, asker);
  }

  async call(params: JsonObject, asker?: Asker): Promise<Answer> {
    const tool = requireTool(params['name'], this.proposal);
    this.proposal.called.add(tool);
    return this.#mutex.run(async () => {
      for (let launches = 1; ; launches += 1) {
        const run = await this.#runFor(tool);
        const startedAt = Date.now();
        const { answer, contacted } = await this.#callOnce(run, tool, params, asker);
        const result = answer instanceof AcleError ? undefined : answer.result;
        const succeeded = result !== undefined && result['isError'] !== true;
        const needs = await this.#pathNeeds(run, params['arguments'], succeeded);
        const effect = describeEffect(contacted[0], run.writtenSince(startedAt));
        const repeats = effect === undefined && (!succeeded || this.#onlyReads(tool));
        const granted = await this.#grant(needs, tool, repeats);
        if (granted && repeats && launches < MAX_LAUNCHES) continue;
        if (granted && !succeeded && effect !== undefined) {
          const cause = `The call to ${quote(tool)} was not repeated, since it had ${effect}.`;
          this.#warnOnce(
            `${cause} It now has the paths that it missed. If it is safe, call again.`,
          );
        }
        if (answer instanceof AcleError) throw answer;
        if (succeeded && isFinal(result)) this.proposal.sample(tool, result);
        return answer;
      }
    });
  }

  close(): Promise<void> {
    return this.#mutex.run(() => this.#retire());
  }

  async #callOnce(
    run: LearnRun,
    tool: string,
    params: JsonObject,
    asker: Asker | undefined,
  ): Promise<{ answer: Answer | AcleError; contacted: string[] }> {
    await this.#noteAttempts(run.attempts.splice(0), undefined);
    this.#tool = tool;
    const window = run.egress?.open(this.proposal.granted('endpoints', tool), 'enforce');
    // An author needs no admission to call their own server.
    const permit = { tool, arguments: objectOf(params['arguments']) } as Permit;
    const answer = await run.during(tool, permit.arguments, () =>
      run.peer.call(permit, params, asker).catch(asAcleError),
    );
    const { attempts = [], contacted = [] } = (await window?.close()) ?? {};
    this.#tool = undefined;
    run.attempts.length = 0;
    await this.#noteAttempts(attempts, tool);
    return { answer, contacted };
  }

  async #runFor(tool: string | undefined): Promise<LearnRun> {
    const { running } = this;
    if (running && isDeepStrictEqual(running.mounts, this.#mountsOf(tool))) return running;
    return (await this.#launch(tool)).run;
  }

  async #launch(tool: string | undefined): Promise<{ run: LearnRun; greeting: Greeting }> {
    for (let launches = 1; ; launches += 1) {
      await this.#retire();
      const ask = (endpoint: string): Promise<boolean> => this.#mayConnect(endpoint);
      const run = (this.#run = new LearnRun(this.#mountsOf(tool), this.proposal, this.target, ask));
      const greeting = await run.start(this.audience).catch(asAcleError);
      const needs = await this.#pathNeeds(run, undefined, !(greeting instanceof AcleError));
      if ((await this.#grant(needs, undefined, false)) && launches < MAX_LAUNCHES) continue;
      if (!(greeting instanceof AcleError)) return { run, greeting };
      await this.#retire();
      throw this.consent.explain(greeting);
    }
  }

  async #retire(): Promise<void> {
    const run = this.#run;
    this.#run = undefined;
    await run?.stop();
    await this.#noteAttempts(run?.attempts ?? [], undefined);
  }

  #mountsOf(tool: string | undefined): Mounts {
    const { proposal } = this;
    return { reads: proposal.granted('reads', tool), writes: proposal.granted('writes', tool) };
  }

  async #mayConnect(endpoint: string): Promise<boolean> {
    const value = declarable(endpoint);
    if (value === undefined) return false;
    this.#dialled.add(splitEndpoint(value).host);
    const answer = await this.consent.decide({ kind: 'endpoints', tool: this.#tool, value });
    // Now, since a server may spend minutes on retries before its call ends.
    if (answer === undefined) this.#warnOnce(`Refused ${value}, which no --allow covers.`);
    return answer === true;
  }

  /** What can't or mustn't get through goes on the blocked list, where it ends nothing. */
  async #noteAttempts(attempts: readonly Attempt[], tool: string | undefined): Promise<void> {
    for (const attempt of attempts.filter(({ verdict }) => verdict !== 'blocked')) {
      if (this.#dialled.has(attempt.endpoint)) continue;
      const value = declarable(attempt.endpoint);
      const need = { kind: 'endpoints', tool, value: value ?? '' } as const;
      if (value === undefined || !isConnection(attempt)) {
        this.#warnOnce(`${attempt.endpoint} was refused: ${attempt.reason}.`);
        if (value !== undefined) this.proposal.block(value);
      } else if (!attempts.some((it) => it.endpoint === attempt.endpoint && !isConnection(it))) {
        const answer = await this.consent.decide(need);
        if (answer === true) this.proposal.add(need);
        if (answer === false) this.proposal.block(value);
      }
    }
  }

  async #pathNeeds(run: LearnRun, args: JsonObject[string], ok: boolean): Promise<PathNeed[]> {
    const { source } = this.target;
    if (source.kind === 'remote') return [];
    const { argv, cwd } = source.workload.confined;
    const denied = await run.takeDenied();
    const isOurs = ({ path }: { path: string }): boolean => isWithin(source.home.root, path);
    if (!ok && denied.some((it) => it.mode === 'write' && isOurs(it))) {
      const cause = 'The server tried to write beside its own code, which is read-only.';
      this.#warnOnce(`${cause} Give it another place for its data, or declare that path by hand.`);
    }
    const named = denied.length > 0 ? pathsIn([args ?? null, argv.slice(1), source.env], cwd) : [];
    const outside = denied.filter((it) => !isOurs(it));
    return pathNeeds(outside, named, ok).filter(({ value }) => !isOurs({ path: value }));
  }

  /** Any other call that succeeded has had its effect, and must not have it twice. */
  #onlyReads(tool: string): boolean {
    return own(this.proposal.original.tools, tool)?.operation === 'read';
  }

  /** Whether anything was granted. */
  async #grant(
    needs: readonly PathNeed[],
    tool: string | undefined,
    repeats: boolean,
  ): Promise<boolean> {
    let granted = false;
    for (const need of needs.map((it) => ({ ...it, tool }))) {
      if (this.proposal.has(need) || (await this.consent.decide(need, repeats)) !== true) continue;
      this.proposal.add(need);
      granted = true;
    }
    return granted;
  }

  /** The log drops what it has already said. */
  #warnOnce(message: string): void {
    this.target.log.warn(printable(message));
  }
}

export function requireTool(name: JsonObject[string], { original }: Proposal): string {
  const tool = typeof name === 'string' ? name : '';
  if (own(original.tools, tool)) return tool;
  const near = suggest(tool, Object.keys(original.tools));
  const advice = near || ' If the server has changed, run "acle manifest init" again.';
  throw new AcleError('tool_undeclared', `The manifest has no tool ${quote(tool)}.${advice}`);
}

function describeEffect(
  endpoint: string | undefined,
  path: string | undefined,
): string | undefined {
  if (endpoint !== undefined) return `contacted ${endpoint}`;
  return path === undefined ? undefined : `written ${quote(path, 400)}`;
}

function isFinal(result: JsonObject): boolean {
  return result['task'] === undefined && (result['resultType'] ?? 'complete') === 'complete';
}
