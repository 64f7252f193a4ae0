import { type Json, type JsonObject, objectOf } from '../../core/json/json.js';
import { coversEndpoint, splitEndpoint } from '../../core/manifest/endpoint.js';
import type { Manifest, ToolProfile } from '../../core/manifest/format.js';
import { inferOutputSchema, openSchema } from '../../core/manifest/infer-schema.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { coversGrant, type Grant, grantsOf } from '../../core/manifest/permissions.js';
import {
  asHost,
  bindEndpoint,
  bindEndpoints,
  everyEndpoint,
  mapEndpoints,
} from '../../core/manifest/variables.js';
import { relativePath } from '../../core/platform/disk.js';
import { isWithin } from '../../core/platform/paths.js';
import { RuleProposal } from './request-rules.js';

/** Something that a tool, or with none the server itself, was seen to need. */
export interface Need extends Pick<Grant, 'tool' | 'value'> {
  readonly kind: 'endpoints' | 'reads' | 'writes';
}

type Scope = Partial<Record<Need['kind'], string[]>>;

/** Enough to see a result's optional members, and a bound on a long live session's memory. */
const MAX_SAMPLES = 200;

interface ProposalOptions {
  /** The variables as they were typed, if `vars` has made paths of them. */
  readonly hosts?: ReadonlyMap<string, string>;
  readonly rulesForAll?: boolean;
  /** Gives a path only to the tool that used it. A gate then runs such tools apart. */
  readonly pathsPerTool?: boolean;
  /** Infers output schemas that refuse a member which no sample had. */
  readonly closedSchemas?: boolean;
  /** The server's variables and arguments, which no rule may hold. */
  readonly given?: readonly string[];
}

/** A manifest, with what has been learnt added to it. What its author declared stays. */
export class Proposal {
  /** With its endpoints bound. */
  readonly original: Manifest;
  readonly rules: RuleProposal;
  readonly called = new Set<string>();
  readonly #needs: Need[] = [];
  readonly #blocked = new Set<string>();
  readonly #samples = new Map<string, (Json | undefined)[]>();

  constructor(
    manifest: Manifest,
    private readonly vars: ReadonlyMap<string, string>,
    private readonly options: ProposalOptions = {},
  ) {
    this.original = bindEndpoints(manifest, options.hosts ?? vars);
    this.rules = new RuleProposal(this.original, options.rulesForAll ?? false, options.given ?? []);
  }

  /** All that a tool has so far, the server's share included, with paths bound. */
  granted(kind: Need['kind'], tool: string | undefined): string[] {
    const values = [...grantsOf(this.original), ...this.#needs]
      .filter((it) => it.kind === kind && (it.tool === undefined || it.tool === tool))
      .map(({ value }) => value);
    return [...new Set(kind === 'endpoints' ? values : bindPaths(values, this.vars))].sort();
  }

  has({ kind, tool, value }: Need): boolean {
    if (kind === 'endpoints')
      return this.granted(kind, tool).some((it) => coversEndpoint(it, value));
    const paths = [...this.granted('writes', tool), ...this.granted(kind, tool)];
    return paths.some((path) => isWithin(path, value));
  }

  add(need: Need): void {
    if (this.has(need)) return;
    const isShared = need.kind !== 'endpoints' && !this.options.pathsPerTool;
    this.#needs.push(isShared ? { ...need, tool: undefined } : need);
  }

  block(endpoint: string): void {
    this.#blocked.add(endpoint);
  }

  sample(tool: string, result: JsonObject): void {
    const samples = this.#samples.get(tool) ?? [];
    if (samples.length < MAX_SAMPLES) samples.push(result['structuredContent']);
    this.#samples.set(tool, samples);
  }

  /** `base` with what has been learnt. Adding the same proposal again changes nothing. */
  addedTo(base: Manifest): Manifest {
    const { hosts = this.vars } = this.options;
    const written = new Map(everyEndpoint(base).map((it) => [bindEndpoint(it, hosts), it]));
    // A new endpoint on the host of a `--var` is declared by that name, as a path is.
    const withVariable = (endpoint: string): string => {
      const { host, port } = splitEndpoint(endpoint);
      const [name] = [...hosts].find(([, value]) => asHost(value) === host) ?? [];
      return written.get(endpoint) ?? (name === undefined ? endpoint : `\${${name}}:${port}`);
    };
    return mapEndpoints(this.#addedToBound(bindEndpoints(base, hosts)), withVariable);
  }

  #addedToBound(base: Manifest): Manifest {
    const fresh = this.#freshGrants(base);
    const extended = <T extends Scope>(scope: T, tool: string | undefined): T =>
      fresh
        .filter((it) => it.tool === tool)
        .reduce(
          (all, { kind, value }) => ({ ...all, [kind]: [...(all[kind] ?? []), value] }),
          scope,
        );
    const { server = {} } = base;
    const reached = [...grantsOf(base), ...this.#needs].map(({ value }) => value);
    const refused = [...this.#blocked].filter((endpoint) => !reached.includes(endpoint));
    const blocked = [...new Set([...(server.blocked ?? []), ...refused])];
    const tools = Object.entries(base.tools).map(([name, tool]): [string, ToolProfile] => {
      const outputSchema = this.#outputSchema(name, tool);
      return [name, { ...extended(tool, name), ...(outputSchema && { outputSchema }) }];
    });
    return this.rules.addedTo({
      ...base,
      server: { ...extended(server, undefined), ...(refused.length > 0 && { blocked }) },
      tools: Object.fromEntries(tools),
    });
  }

  /** The needs as a manifest writes them, less those that it or another need covers. */
  #freshGrants(base: Manifest): (Need & Grant)[] {
    const all = this.#needs.map((need) => ({ ...need, pointer: '' }));
    const declared = grantsOf(base);
    return all
      .filter((need) => !all.some((other) => other !== need && coversGrant(other, need)))
      .map((it) => (it.kind === 'endpoints' ? it : { ...it, value: this.#withVariable(it.value) }))
      .filter((need) => !declared.some((grant) => coversGrant(grant, need)));
  }

  /** A path under a `--var` is declared by that name, so that the manifest fits other machines. */
  #withVariable(path: string): string {
    const [nearest] = [...this.vars.keys()]
      .map((name) => ({ name, folder: bindPaths([`\${${name}}`], this.vars)[0] ?? '' }))
      .filter(({ folder }) => isWithin(folder, path))
      .sort((a, b) => b.folder.length - a.folder.length);
    if (nearest === undefined) return path;
    return `\${${nearest.name}}/${relativePath(nearest.folder, path)}`.replace(/\/$/, '');
  }

  /** A schema obliges every result to be structured, so one result that isn't rules it out. */
  #outputSchema(name: string, tool: ToolProfile): JsonObject | undefined {
    const samples = this.#samples.get(name) ?? [];
    if (!samples.every((sample) => sample !== undefined)) return undefined;
    const declared = tool.outputSchema ?? tool.definition['outputSchema'];
    const inferred = inferOutputSchema(declared == null ? undefined : objectOf(declared), samples);
    return inferred && !this.options.closedSchemas ? openSchema(inferred) : inferred;
  }
}
